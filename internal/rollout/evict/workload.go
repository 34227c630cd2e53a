package evict

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// IsDaemonSet reports whether a workload brings its pod back on the same node.
func IsDaemonSet(w api.Workload) bool { return w.Kind == "DaemonSet" }

// workloadOf follows a ReplicaSet to its Deployment, and notes how many pods are ready.
func (s *Surveyor) workloadOf(ctx context.Context, pod *corev1.Pod) (api.Workload, error) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return api.Workload{}, nil
	}
	w := api.Workload{Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name}
	if owner.APIVersion != appsv1.SchemeGroupVersion.String() {
		w.UID = owner.UID
	}
	return s.workloads.get(w, func() (api.Workload, error) {
		if w.Kind == "ReplicaSet" && w.UID == "" {
			var set appsv1.ReplicaSet
			if err := s.Reader.Get(ctx, client.ObjectKey{Namespace: w.Namespace, Name: w.Name}, &set); client.IgnoreNotFound(err) != nil {
				return w, err
			}
			if parent := metav1.GetControllerOfNoCopy(&set); parent != nil && parent.Kind == "Deployment" {
				w.Kind, w.Name = parent.Kind, parent.Name
			}
		}
		n, err := s.count(ctx, w)
		if n.wanted == 0 {
			return api.Workload{}, err
		}
		w.Ready = n.ready
		return w, err
	})
}

// replicas counts the pods of a workload.
type replicas struct{ ready, wanted int32 }

// count returns zeros for a workload that is gone. An operator is taken to want the pods that it has.
func (s *Surveyor) count(ctx context.Context, w api.Workload) (n replicas, err error) {
	key, none := client.ObjectKey{Namespace: w.Namespace, Name: w.Name}, new(int32)
	switch {
	case w.UID != "":
		owned, err := s.ownedIn(ctx, w.Namespace)
		return owned[w.UID], err
	case w.Kind == "Deployment":
		var d appsv1.Deployment
		err = s.Reader.Get(ctx, key, &d)
		n = replicas{ready: d.Status.ReadyReplicas, wanted: *cmp.Or(d.Spec.Replicas, none)}
	case w.Kind == "ReplicaSet":
		var r appsv1.ReplicaSet
		err = s.Reader.Get(ctx, key, &r)
		n = replicas{ready: r.Status.ReadyReplicas, wanted: *cmp.Or(r.Spec.Replicas, none)}
	case w.Kind == "StatefulSet":
		var set appsv1.StatefulSet
		err = s.Reader.Get(ctx, key, &set)
		n = replicas{ready: set.Status.ReadyReplicas, wanted: *cmp.Or(set.Spec.Replicas, none)}
	case w.Kind == "DaemonSet":
		var d appsv1.DaemonSet
		err = s.Reader.Get(ctx, key, &d)
		n = replicas{ready: d.Status.NumberReady, wanted: d.Status.DesiredNumberScheduled}
	}
	return n, client.IgnoreNotFound(err)
}

// ownedPods counts the pods of a namespace by the UID of their controller.
type ownedPods = map[types.UID]replicas

// ownedIn serves operators, whose objects the controller has no right to read.
func (s *Surveyor) ownedIn(ctx context.Context, namespace string) (ownedPods, error) {
	return s.owned.get(namespace, func() (ownedPods, error) {
		owned := ownedPods{}
		err := s.eachPage(ctx, client.InNamespace(namespace), func(pods []corev1.Pod) {
			for i := range pods {
				countOwned(owned, &pods[i])
			}
		})
		return owned, err
	})
}

func countOwned(owned ownedPods, pod *corev1.Pod) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || pod.DeletionTimestamp != nil || ended(pod) {
		return
	}
	n := owned[owner.UID]
	n.wanted++
	if cluster.PodReady(pod) {
		n.ready++
	}
	owned[owner.UID] = n
}

// Unready describes each workload that has fewer ready pods than before its eviction from a node, and still wants them.
// onNode holds that node's pods. Once it is late, a workload that has made no new pod is taken to want none.
func (s *Surveyor) Unready(ctx context.Context, workloads []api.Workload, onNode []corev1.Pod, late bool) (unready []string, err error) {
	for _, w := range workloads {
		n, err := s.count(ctx, w)
		if err != nil {
			return nil, fmt.Errorf("reading %s %s/%s: %w", w.Kind, w.Namespace, w.Name, err)
		}
		if w.UID != "" && !late {
			n.wanted = w.Ready
		}
		name, goal := w.Kind+" "+w.Namespace+"/"+w.Name, min(w.Ready, n.wanted)
		switch {
		case IsDaemonSet(w) && !backOnNode(w, n, onNode, late):
			unready = append(unready, name+" has no ready pod on the node")
		case !IsDaemonSet(w) && n.ready < goal:
			unready = append(unready, fmt.Sprintf("%s has %d of %d pods ready", name, n.ready, goal))
		}
	}
	return unready, nil
}

// backOnNode looks at this node alone, so that a DaemonSet's troubles elsewhere hold nothing up.
func backOnNode(w api.Workload, n replicas, onNode []corev1.Pod, late bool) bool {
	own := slices.DeleteFunc(slices.Clone(onNode), func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(&pod)
		return owner == nil || owner.Kind != w.Kind || owner.Name != w.Name || pod.Namespace != w.Namespace
	})
	if len(own) == 0 {
		return n.wanted == 0 || late
	}
	return slices.ContainsFunc(own, func(pod corev1.Pod) bool { return cluster.PodReady(&pod) })
}
