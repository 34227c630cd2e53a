package evict

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// The annotations by which a pod tells the autoscalers whether it may be moved.
const (
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	safeVolumes  = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
)

// neverEvicted says why no drain moves a pod, with the remedy. It is empty for one that may go.
func neverEvicted(pod *corev1.Pod, emptyDir api.EmptyDirPolicy) string {
	safe := pod.Annotations[safeToEvict]
	switch undisturbed := pod.Annotations[doNotDisrupt]; {
	case static(pod):
		return "is static; move its manifest away and back"
	case ofDaemonSet(pod):
		return ""
	case undisturbed != "" && undisturbed != "false":
		return "is annotated " + doNotDisrupt + "; let it finish, or remove that"
	case safe == "false":
		return "is annotated " + safeToEvict + "=false; let it finish, or remove that"
	case safe == "true":
		return ""
	case metav1.GetControllerOfNoCopy(pod) == nil:
		return "has no controller to bring it back; delete it, or annotate it " + safeToEvict + "=true"
	}
	// A pod that has never started has written nothing.
	if volume := localData(pod); volume != "" && emptyDir != api.EmptyDirDelete && pod.Status.StartTime != nil {
		return "would lose the data in its emptyDir " + volume + "; set rollout.emptyDir to Delete, or annotate it " + safeToEvict + "=true"
	}
	return ""
}

// localData names the first emptyDir on disk that the pod has not given up.
func localData(pod *corev1.Pod) string {
	givenUp := strings.Split(strings.ReplaceAll(pod.Annotations[safeVolumes], " ", ""), ",")
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault && !slices.Contains(givenUp, v.Name) {
			return v.Name
		}
	}
	return ""
}
