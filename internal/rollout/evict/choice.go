package evict

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Choice picks among the pods of a node.
type Choice func(*corev1.Pod) bool

func static(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

func ofDaemonSet(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// ForDrain leaves the pods that belong to the node, and those that came in spite of a cordon since that time.
func ForDrain(since time.Time) Choice {
	return func(pod *corev1.Pod) bool {
		returns := pod.CreationTimestamp.After(since) && slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
		})
		return !static(pod) && !returns && !ofDaemonSet(pod)
	}
}

// ByUID picks pods as their kubelet knows them.
func ByUID(uids []string) Choice {
	return func(pod *corev1.Pod) bool {
		return slices.Contains(uids, cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID)))
	}
}

// ForRecycle picks what goes before any DaemonSet's pod does. If one of those is on an old shim, that is a whole drain, since
// the other pods may need it for their network or their volumes. If none is, it is only the pods on old shims.
func ForRecycle(pods []corev1.Pod, onOldShims []string, since time.Time) (choice Choice, whole bool) {
	old, drain := ByUID(onOldShims), ForDrain(since)
	if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return old(&pod) && ofDaemonSet(&pod) && !ended(&pod) }) {
		return drain, true
	}
	return func(pod *corev1.Pod) bool { return old(pod) && drain(pod) }, false
}

// NodeServicesLast leaves out what looks like a CNI's or a CSI driver's pod, until all others that can go have gone.
func NodeServicesLast(pods []Pod) []Pod {
	others := slices.DeleteFunc(slices.Clone(pods), func(pod Pod) bool { return pod.Fixed || servesNode(pod.Pod) })
	if len(others) > 0 {
		return others
	}
	return pods
}

func servesNode(pod *corev1.Pod) bool {
	return pod.Spec.HostNetwork || pod.Spec.PriorityClassName == "system-node-critical" ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.HostPath != nil && strings.Contains(v.HostPath.Path, "/kubelet/plugins")
		})
}

// Either picks what one of two choices does.
func Either(a, b Choice) Choice {
	return func(pod *corev1.Pod) bool { return a(pod) || b(pod) }
}
