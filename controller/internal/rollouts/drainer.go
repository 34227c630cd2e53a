package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/owner"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/rollout/evict"
)

// drainer keeps no cache of pods: only those of the few nodes in a slot or a soak matter.
type drainer struct {
	client client.Client
	live   client.Reader
	owners owner.Finder

	mutex sync.Mutex
	// looks holds the latest by pool and node. It only spares requests, and a new leader does without.
	looks map[string]map[string]*look
}

type look struct {
	// key names the step that it was taken for.
	key string
	at  time.Time
	// evictable are the pods that may be evicted on the strength of it.
	evictable []evict.Pod
	// owner is that of a node that is drained to be retired.
	owner  owner.Owner
	result *rollout.Pods
	acted  bool
	// refusal is the API server's answer to the latest eviction or removal.
	refusal string
}

// waitsOnPods returns a name for the step that a node is in, if the planner needs its pods for that.
func waitsOnPods(n rollout.Node, now time.Time) (key string, waits bool) {
	u := n.Record.Spec.Update
	switch {
	case n.Node == nil:
		return "", false
	case u == nil:
		return "soak", n.Record.Spec.Watched != nil
	case u.Step == api.StepDraining:
		waits = n.Node.Spec.Unschedulable // only after the cordon does an empty node stay empty
	case u.Step == api.StepSettling:
		waits = !now.Before(u.Until.Time)
	default:
		waits = u.Step == api.StepPreparing || u.Step == api.StepRecycling || u.Step == api.StepRetiring
	}
	return fmt.Sprint(u.Order, " ", u.Step, " ", u.Since.Unix()), waits
}

// look fills in Pods for each node that waits on some.
func (d *drainer) look(ctx context.Context, pool string, in rollout.Input) map[string]*look {
	d.mutex.Lock()
	earlier := d.looks[pool]
	d.mutex.Unlock()
	looks, surveyor := map[string]*look{}, &evict.Surveyor{Reader: d.live}
	var rules api.Rollout
	if in.Pool != nil {
		rules = rollout.Rules(in.Pool)
	}
	var group errgroup.Group
	group.SetLimit(writers)
	for i, n := range in.Nodes {
		key, waits := waitsOnPods(n, in.Now)
		if !waits {
			continue
		}
		l := earlier[n.Record.Name]
		if l == nil || l.key != key {
			l = &look{key: key}
		}
		looks[n.Record.Name] = l
		group.Go(func() (err error) {
			if time.Since(l.at) >= rollout.PodsInterval {
				l.at, l.acted = time.Now(), false
				if u := n.Record.Spec.Update; u != nil && u.Step == api.StepRetiring {
					l.findOwner(ctx, d.owners, n.Node)
				} else {
					l.result, err = l.survey(ctx, surveyor, n.Record, rules.EmptyDir)
				}
			}
			in.Nodes[i].Pods = l.result
			return err
		})
	}
	if err := group.Wait(); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "looking at pods")
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.looks[pool] = looks
	if len(looks) == 0 {
		delete(d.looks, pool)
	}
	return looks
}

// survey ends no drain on the word of the API server's cache, which may lack a pod that came just before the cordon.
func (l *look) survey(
	ctx context.Context, surveyor *evict.Surveyor, record *api.KilnNode, emptyDir api.EmptyDirPolicy,
) (*rollout.Pods, error) {
	pods, err := surveyor.OnNode(ctx, record.Name)
	if err != nil {
		return nil, err
	}
	result, err := l.judge(ctx, surveyor, record, pods, emptyDir)
	if u := record.Spec.Update; err != nil || u == nil || u.Step != api.StepDraining || result.Left > 0 {
		return result, err
	}
	if pods, err = surveyor.OnNodeNow(ctx, record.Name); err != nil {
		return nil, err
	}
	return l.judge(ctx, surveyor, record, pods, emptyDir)
}

func (l *look) judge(
	ctx context.Context, surveyor *evict.Surveyor, record *api.KilnNode, pods []corev1.Pod, emptyDir api.EmptyDirPolicy,
) (*rollout.Pods, error) {
	u, result := cmp.Or(record.Spec.Update, &api.Update{}), &rollout.Pods{Ready: healthyPods(pods, l.at)}
	// A canary's soak has no update that would tell, and the harm of a switch shows before its slot is freed.
	judgeWatched(result, pods, record.Spec.Watched, u.Step == "" || u.Reboot != "" || u.Reboots)

	if u.Step == api.StepDraining || u.Step == api.StepRecycling {
		choice, whole := choosePods(record, pods)
		leaving, err := surveyor.Judge(ctx, pods, choice, emptyDir)
		if err != nil {
			return nil, err
		}
		summarize(result, leaving, whole, l.refusal)
		l.evictable = leaving
		if u.Step == api.StepRecycling {
			l.evictable = evict.NodeServicesLast(leaving)
		}
	}
	var awaited []api.Workload
	switch {
	case u.Step == api.StepSettling:
		awaited = u.Workloads
	case u.Step == api.StepRecycling && result.Left == 0:
		// The cordon stays until the node has its network and its volumes' drivers back.
		awaited = slices.DeleteFunc(slices.Clone(u.Workloads), func(w api.Workload) bool { return !evict.IsDaemonSet(w) })
	default:
		return result, nil
	}
	unready, err := surveyor.Unready(ctx, awaited, pods, l.at.Sub(u.Since.Time) > rollout.Patience)
	if err != nil {
		return nil, err
	}
	result.Left, result.Obstacle = len(unready), cmp.Or(unready...)
	return result, nil
}

// choosePods picks the pods that a step moves. whole is true if it gains nothing unless all of them go.
func choosePods(record *api.KilnNode, pods []corev1.Pod) (choice evict.Choice, whole bool) {
	u, old := record.Spec.Update, cmp.Or(record.Status.OldShims, &api.OldShims{}).Pods
	switch {
	case u.Step == api.StepRecycling:
		return evict.ByUID(old), false
	case u.Recycle != "":
		return evict.ForRecycle(pods, old, u.Since.Time)
	}
	return evict.ForDrain(u.Since.Time), true
}

func summarize(result *rollout.Pods, leaving []evict.Pod, whole bool, refusal string) {
	var fixed []string
	var ending string
	for _, pod := range leaving {
		switch {
		case pod.Fixed:
			fixed = append(fixed, pod.Obstacle)
		case pod.DeletionTimestamp != nil:
			ending = "pod " + pod.Namespace + "/" + pod.Name + " has not ended yet"
			if pod.DeletionTimestamp.After(result.EndsBy) {
				result.EndsBy = pod.DeletionTimestamp.Time
			}
		default:
			result.Obstacle = cmp.Or(result.Obstacle, pod.Obstacle, refusal)
		}
		if pod.Workload.Kind != "" && !slices.Contains(result.Workloads, pod.Workload) {
			result.Workloads = append(result.Workloads, pod.Workload)
		}
	}
	result.Left, result.Obstacle = len(leaving), cmp.Or(result.Obstacle, ending)
	if len(fixed) > 0 && (whole || len(fixed) == len(leaving)) {
		result.Hopeless, result.Obstacle = true, fixed[0]
	}
}

// evict acts once on each look.
func (d *drainer) evict(ctx context.Context, looks map[string]*look, names []string) {
	var group errgroup.Group
	group.SetLimit(writers)
	for _, name := range names {
		if l := looks[name]; !l.acted {
			group.Go(func() error {
				l.acted, l.refusal = true, evict.Evict(ctx, d.client, l.evictable)
				return nil
			})
		}
	}
	_ = group.Wait() // refusals are kept in the looks
}
