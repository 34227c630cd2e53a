package enrol

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/controller/internal/pools"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// membersByPool holds the pools that are open, and list members.
type membersByPool map[string]api.Members

func (r *reconciler) listPools(ctx context.Context) (membersByPool, error) {
	var list api.KilnPoolList
	if err := r.client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the pools: %w", err)
	}
	found := membersByPool{}
	for i := range list.Items {
		if pool := &list.Items[i]; pool.Spec.Members != nil && pools.WhyClosed(pool) == nil {
			found[pool.Name] = *pool.Spec.Members
		}
	}
	return found, nil
}

// byLabels names the pools whose labels a Node has.
func (p membersByPool) byLabels(node *corev1.Node) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if wanted := p[name].NodeLabels; len(wanted) > 0 && labels.SelectorFromValidatedSet(wanted).Matches(labels.Set(node.Labels)) {
			names = append(names, name)
		}
	}
	return names
}

// byMachine names the pools that a machine fits most closely.
func (p membersByPool) byMachine(machine identity.Machine) (names []string) {
	best := identity.BroadFit
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if fit := machine.FitIn(p[name]); fit > best {
			best, names = fit, []string{name}
		} else if fit == best {
			names = append(names, name)
		}
	}
	return names
}

// inClouds adds up the pools' members, so that a cloud is asked once for all of them.
func (p membersByPool) inClouds() (all api.Members) {
	for _, members := range p {
		all.AWS, all.Azure = append(all.AWS, members.AWS...), append(all.Azure, members.Azure...)
	}
	return all
}

// digest changes with all that a verdict on the Node rests on, but for the cloud's answer.
func (p membersByPool) digest(node *corev1.Node) string {
	text, _ := json.Marshal(p) // it holds only strings
	return fetch.Sum(fmt.Append(text, p.byLabels(node)))[:12]
}

// taker is a Node's pool. The machine is empty unless a cloud has vouched for it.
type taker struct {
	pool    string
	machine identity.Machine
}

var errNeedsProof = errors.New("only a proof can tell")

// choose never goes by what the node says of its pool.
func (r *reconciler) choose(ctx context.Context, node *corev1.Node, p membersByPool, e cluster.Enrolment) (t taker, err error) {
	names, all := p.byLabels(node), p.inClouds()
	switch {
	case names != nil, len(all.AWS)+len(all.Azure) == 0:
	case e.State != cluster.EnrolmentProved:
		return t, errNeedsProof
	case e.Proof == "":
		// An instance can be given a role later.
		return t, identity.AskAgain("it has no pool's nodeLabels, and no cloud identity to prove; " +
			"give the Node those labels or, on AWS, the instance a member's role")
	default:
		if t.machine, err = r.check(ctx, node, all, e.Proof); err != nil {
			return t, err
		}
		names = p.byMachine(t.machine)
	}
	switch len(names) {
	case 0:
		return t, identity.Refuse("it is a member of no pool; list it in the spec.members of one")
	case 1:
		t.pool = names[0]
		return t, nil
	}
	return t, identity.Refuse("it is a member of the pools %s alike; narrow their spec.members, so that one is left",
		strings.Join(names, " and "))
}

// rootCAs is the ConfigMap that every cluster puts in each namespace. A managed one has no cluster-info.
const rootCAs = "kube-root-ca.crt"

func (r *reconciler) check(ctx context.Context, node *corev1.Node, members api.Members, proof string) (identity.Machine, error) {
	var published corev1.ConfigMap
	if err := r.live.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: rootCAs}, &published); err != nil {
		return identity.Machine{}, fmt.Errorf("reading %s: %w", rootCAs, err)
	}
	cas, err := cert.ParseCertsPEM([]byte(published.Data["ca.crt"]))
	if err != nil {
		return identity.Machine{}, fmt.Errorf("reading %s: %w", rootCAs, err)
	}
	request := identity.Request{Node: node.Name, Key: cluster.ProofSubject(node.UID), HasRegistered: true, Members: members}
	for _, ca := range cas {
		request.Cluster = append(request.Cluster, cluster.Pin(ca))
	}
	return r.clouds.Check(ctx, proof, request)
}
