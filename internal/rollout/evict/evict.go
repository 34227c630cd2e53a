// Package evict finds the pods that a drain or a recycling moves, says what keeps them, and evicts them.
package evict

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// AddToScheme registers the kinds that this package reads, beside Pod.
func AddToScheme(scheme *runtime.Scheme) error {
	return errors.Join(appsv1.AddToScheme(scheme), policyv1.AddToScheme(scheme))
}

// Pod is one that has to go.
type Pod struct {
	*corev1.Pod

	// Workload has no Kind if there is no replacement to wait for.
	Workload api.Workload
	// Obstacle says what keeps the pod, if anything.
	Obstacle string
	// Fixed is true if it is never evicted.
	Fixed bool
}

// Surveyor reads each budget and workload once, so it serves one look at the cluster. Goroutines may share it.
type Surveyor struct {
	Reader client.Reader

	budgets   once[string, []policyv1.PodDisruptionBudget]
	owned     once[string, ownedPods]
	workloads once[api.Workload, api.Workload]
	// scanning is held during a list for which etcd may read every pod of the cluster.
	scanning sync.Mutex
}

// once reads the value of each key a single time.
type once[K comparable, V any] struct {
	mutex sync.Mutex
	reads map[K]func() (V, error)
}

func (o *once[K, V]) get(key K, read func() (V, error)) (V, error) {
	o.mutex.Lock()
	if o.reads == nil {
		o.reads = map[K]func() (V, error){}
	}
	if o.reads[key] == nil {
		o.reads[key] = sync.OnceValues(read)
	}
	first := o.reads[key]
	o.mutex.Unlock()
	return first()
}

// Judge returns the chosen pods that have not ended.
func (s *Surveyor) Judge(ctx context.Context, pods []corev1.Pod, chosen Choice, emptyDir api.EmptyDirPolicy) (judged []Pod, err error) {
	for i := range pods {
		if pod := &pods[i]; chosen(pod) && !ended(pod) {
			one, err := s.judge(ctx, pod, emptyDir)
			if err != nil {
				return nil, fmt.Errorf("looking at pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
			judged = append(judged, one)
		}
	}
	return judged, nil
}

func (s *Surveyor) judge(ctx context.Context, pod *corev1.Pod, emptyDir api.EmptyDirPolicy) (Pod, error) {
	p, name := Pod{Pod: pod}, "pod "+pod.Namespace+"/"+pod.Name
	if pod.DeletionTimestamp != nil {
		return p, nil
	}
	if why := neverEvicted(pod, emptyDir); why != "" {
		p.Fixed, p.Obstacle = true, name+" "+why
		return p, nil
	}
	budgets, err := s.budgetsOf(ctx, pod)
	if len(budgets) > 1 {
		p.Obstacle = fmt.Sprintf("%s is under budgets %s and %s, and eviction takes only one; narrow them", name, budgets[0].Name,
			budgets[1].Name)
	} else if len(budgets) == 1 && budgets[0].Status.DisruptionsAllowed < 1 {
		p.Obstacle = fmt.Sprintf("%s is held by budget %s, which allows no disruption; add a replica, or loosen it", name, budgets[0].Name)
	}
	// One that is broken already, or that runs to an end, need not be Ready again.
	if err == nil && cluster.PodReady(pod) && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		p.Workload, err = s.workloadOf(ctx, pod)
	}
	return p, err
}

func (s *Surveyor) budgetsOf(ctx context.Context, pod *corev1.Pod) ([]policyv1.PodDisruptionBudget, error) {
	all, err := s.budgets.get(pod.Namespace, func() ([]policyv1.PodDisruptionBudget, error) {
		var list policyv1.PodDisruptionBudgetList
		err := s.Reader.List(ctx, &list, client.InNamespace(pod.Namespace))
		return list.Items, err
	})
	return slices.DeleteFunc(slices.Clone(all), func(budget policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	}), err
}

// Evict asks for each pod's eviction, and returns the first refusal. The API server has the last word on budgets.
// A pod that is held does not stop the others: a storage operator lets its own go only once their volumes have detached.
func Evict(ctx context.Context, kube client.Client, pods []Pod) (refusal string) {
	for _, pod := range pods {
		if pod.Fixed || pod.DeletionTimestamp != nil {
			continue
		}
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}}
		err := kube.SubResource("eviction").Create(ctx, pod.Pod, eviction)
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			refusal = cmp.Or(refusal, pod.Obstacle,
				fmt.Sprintf("evicting pod %s/%s: %.300s", pod.Namespace, pod.Name, strings.TrimSpace(err.Error())))
		}
	}
	return refusal
}
