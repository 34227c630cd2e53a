package daemon

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func TestANodeOfEKSAsksForAPoolAndSaysWhyItHasNone(t *testing.T) {
	n := booted.New(t, func(n *fakenode.Node) { n.OnEKS() })
	start(t, n)
	state := func() cluster.Enrolment {
		if n.Cluster.Node == nil {
			return cluster.Enrolment{}
		}
		return cluster.ReadEnrolment(n.Cluster.Node.Annotations)
	}
	answer := func(e cluster.Enrolment) {
		n.Do(func() { n.Cluster.Node.Annotations[cluster.EnrolmentKey] = e.String() })
	}

	n.Await("its question", func() bool { return state().State == cluster.EnrolmentAsked })
	answer(cluster.Enrolment{State: cluster.EnrolmentProofWanted})
	n.Await("its proof", func() bool { return strings.Contains(state().Proof, "GetCallerIdentity") })

	n.Do(func() { n.Cluster.Node.Spec.Taints = []corev1.Taint{{Key: api.StartingTaint}} })
	answer(cluster.Enrolment{State: cluster.EnrolmentRefused, Message: "it is a stranger"})
	n.Await("an event", func() bool {
		return strings.Contains(strings.Join(n.Cluster.Events, "\n"),
			"keeps its startup taint, since no pool has taken it: it is a stranger")
	})

	n.Do(func() {
		identity := api.Identity{Key: cluster.KeyOf(n.Cluster.Node.UID)}
		n.Cluster.Record = &api.KilnNode{Spec: api.KilnNodeSpec{Pool: fakenode.Pool, Enrolled: true, Identity: identity}}
		n.Cluster.Record.Spec.Order = &api.Order{
			ID: "1", Action: api.ActionSwitch, Components: n.Pins(fakenode.NewRelease(api.Runc, "1.4.1")),
		}
	})
	answer(cluster.Enrolment{State: cluster.EnrolmentDone})
	n.Await("its patch", func() bool { return n.Cluster.Record.Status.Running[api.Runc].Version == "1.4.1" })
}
