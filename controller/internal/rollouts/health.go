package rollouts

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// crashLoopEnds is how long a container must run before the kubelet forgets its crashes.
const crashLoopEnds = 10 * time.Minute

// healthyPods lists those that are Ready, and not just between two crashes.
func healthyPods(pods []corev1.Pod, now time.Time) (uids []types.UID) {
	for i := range pods {
		pod := &pods[i]
		crashing := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			last := c.LastTerminationState.Terminated
			return c.RestartCount > 1 && last != nil && now.Sub(last.FinishedAt.Time) < crashLoopEnds
		})
		if cluster.PodReady(pod) && !crashing {
			uids = append(uids, pod.UID)
		}
	}
	slices.Sort(uids)
	return uids
}

// judgeWatched fills in how the pods fare that were Ready before a change. rebooted excuses those that ended with the machine.
func judgeWatched(result *rollout.Pods, pods []corev1.Pod, watched *api.WatchedPods, rebooted bool) {
	for i := range pods {
		pod := &pods[i]
		if watched == nil || !slices.Contains(watched.UIDs, pod.UID) || pod.DeletionTimestamp != nil {
			continue
		}
		name := pod.Namespace + "/" + pod.Name
		if isEnding(pod) {
			if why := lossReason(pod); why != "" && !rebooted && result.Harm == "" {
				result.Harm = fmt.Sprintf("pod %s has failed with %.63s; if the change is not the cause, delete it", name, why)
			}
			continue
		}
		if !cluster.PodReady(pod) && result.Harm == "" {
			result.Harm = "pod " + name + " was Ready before the change, and is not now; if the change is not the cause, mend or delete it"
		}
		if at := lastDisturbed(pod); at.After(result.Disturbed) {
			result.Disturbed, result.DisturbedPod = at, name
		}
	}
}

// isEnding is true for a pod that has run its course, or has begun to. It will not be Ready again.
func isEnding(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		end, policy := c.State.Terminated, pod.Spec.RestartPolicy
		return end != nil && (policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && end.ExitCode == 0)
	})
}

// lossReason names what ended a pod, if that was the runtime's losing it, or a restarted kubelet's turning it away.
func lossReason(pod *corev1.Pod) string {
	switch pod.Status.Reason {
	case "":
	case "DeadlineExceeded", "Evicted", "Preempting", "Terminated", "NodeShutdown":
		return ""
	default:
		return pod.Status.Reason
	}
	for _, c := range pod.Status.ContainerStatuses {
		if end := c.State.Terminated; end != nil && (end.Reason == "Unknown" || end.Reason == "ContainerStatusUnknown") {
			return fmt.Sprintf("exit code %d, %s", end.ExitCode, end.Reason)
		}
	}
	return ""
}

func lastDisturbed(pod *corev1.Pod) (latest time.Time) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			latest = c.LastTransitionTime.Time
		}
	}
	// Sidecars are among the init containers.
	for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if last := c.LastTerminationState.Terminated; last != nil && last.FinishedAt.After(latest) {
			latest = last.FinishedAt.Time
		}
	}
	return latest
}
