package retire

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
)

func TestOnlyAMachineThatIsGoneIsRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		ready        corev1.ConditionStatus
		admitted     time.Duration
		answer       error
		asks, remove bool
	}{
		"a node that heartbeats":    {ready: corev1.ConditionFalse, admitted: time.Hour, answer: identity.ErrGone},
		"a node that is joining":    {answer: identity.ErrGone},
		"a stopped machine":         {ready: corev1.ConditionUnknown, admitted: time.Hour, asks: true},
		"a cloud that is down":      {ready: corev1.ConditionUnknown, admitted: time.Hour, answer: errors.New("503"), asks: true},
		"a machine too new to list": {ready: corev1.ConditionUnknown, admitted: 2 * time.Minute, answer: identity.ErrUnlisted, asks: true},
		"an ended machine": {
			ready: corev1.ConditionUnknown, admitted: time.Hour, answer: identity.ErrGone, asks: true, remove: true,
		},
		"no Node, and not listed": {admitted: time.Hour, answer: identity.ErrUnlisted, asks: true, remove: true},
	} {
		t.Run(name, func(t *testing.T) {
			record := &api.KilnNode{ObjectMeta: fakecluster.Meta("a")}
			record.Spec.Identity = api.Identity{Instance: fakecluster.Instance, Admitted: fakecluster.Ago(c.admitted)}
			objects := []client.Object{record}
			if c.ready != "" {
				objects = append(objects, fakecluster.Node("a", c.ready))
			}
			kube, cloud := fakecluster.With(t, objects...).Build(), &fakecluster.Cloud{Err: c.answer}
			result, err := (&reconciler{kube, identity.Clouds{cloud}}).Reconcile(t.Context(), record)
			fakecluster.Must(t, err)

			hasRecord, hasNode := fakecluster.Get[api.KilnNode](t, kube, "a") != nil, fakecluster.Get[corev1.Node](t, kube, "a") != nil
			if hasRecord == c.remove || hasNode != (c.ready != "" && !c.remove) || (cloud.Asked > 0) != c.asks {
				t.Errorf("KilnNode: %t, Node: %t, after %d questions", hasRecord, hasNode, cloud.Asked)
			}
			if c.asks && !c.remove && result.RequeueAfter < soonest {
				t.Errorf("it asks again after %s", result.RequeueAfter)
			}
		})
	}
}

func TestARecordWithNoCloudOutlivesItsNodeByAWeek(t *testing.T) {
	kube := fakecluster.With(t, &api.KilnNode{ObjectMeta: fakecluster.Meta("a"), Status: api.KilnNodeStatus{Set: "set"}}).Build()
	pass := func() *api.KilnNode {
		_, err := (&reconciler{client: kube}).Reconcile(t.Context(), fakecluster.Get[api.KilnNode](t, kube, "a"))
		fakecluster.Must(t, err)
		return fakecluster.Get[api.KilnNode](t, kube, "a")
	}
	absentFor := func(d time.Duration) {
		record := fakecluster.Get[api.KilnNode](t, kube, "a")
		record.Spec.AbsentSince = new(fakecluster.Ago(d))
		fakecluster.Must(t, kube.Update(t.Context(), record))
	}
	if pass().Spec.AbsentSince == nil {
		t.Fatal("the absence is not dated")
	}

	absentFor(8 * 24 * time.Hour)
	node := fakecluster.Node("a", corev1.ConditionTrue)
	fakecluster.Must(t, kube.Create(t.Context(), node))
	if record := pass(); record == nil || record.Spec.AbsentSince != nil {
		t.Fatalf("the Node is back, and its record is %+v", record)
	}

	fakecluster.Must(t, kube.Delete(t.Context(), node))
	absentFor(6 * 24 * time.Hour)
	if pass() == nil {
		t.Fatal("it is removed after six days")
	}
	absentFor(8 * 24 * time.Hour)
	if pass() != nil {
		t.Fatal("it is kept after eight days")
	}
}
