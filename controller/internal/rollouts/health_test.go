package rollouts

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

func readyPod(uid types.UID) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: string(uid), UID: uid},
		Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(1, 0)}},
		},
	}
}

func crashed(pod *corev1.Pod, times int32, last time.Time) {
	pod.Status.ContainerStatuses[0].RestartCount = times
	pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(last)}
}

func TestOnlySoundPodsAreWatched(t *testing.T) {
	now := time.Unix(1e6, 0)
	pods := []corev1.Pod{readyPod("sound"), readyPod("recovered"), readyPod("looping"), readyPod("unready"), readyPod("leaving")}
	crashed(&pods[1], 9, now.Add(-time.Hour))
	crashed(&pods[2], 9, now.Add(-time.Minute))
	pods[3].Status.Conditions = nil
	pods[4].DeletionTimestamp = new(metav1.NewTime(now))
	if got := healthyPods(pods, now); !slices.Equal(got, []types.UID{"recovered", "sound"}) {
		t.Errorf("%v are watched", got)
	}
}

func TestWhatCountsAsHarm(t *testing.T) {
	ends := func(policy corev1.RestartPolicy, code int32, reason string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.RestartPolicy = policy
			pod.Status.ContainerStatuses[0].State.Terminated = &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason}
		}
	}
	fails := func(reason string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, reason }
	}
	for name, c := range map[string]struct {
		edit             func(*corev1.Pod)
		rebooted, harmed bool
	}{
		"is not Ready":                {edit: func(*corev1.Pod) {}, harmed: true},
		"is not Ready after a reboot": {edit: func(*corev1.Pod) {}, rebooted: true, harmed: true},
		"has crashed":                 {edit: ends(corev1.RestartPolicyAlways, 1, "Error"), harmed: true},
		"was lost by containerd":      {edit: ends(corev1.RestartPolicyNever, 255, "Unknown"), harmed: true},
		"was turned away":             {edit: fails("OutOfcpu"), harmed: true},
		"ended with the machine":      {edit: ends(corev1.RestartPolicyNever, 255, "Unknown"), rebooted: true},
		"has completed":               {edit: ends(corev1.RestartPolicyOnFailure, 0, "Completed")},
		"has failed by itself":        {edit: ends(corev1.RestartPolicyNever, 1, "Error")},
		"has run out of time":         {edit: fails("DeadlineExceeded")},
		"is being deleted":            {edit: func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }},
		"was not watched":             {edit: func(pod *corev1.Pod) { pod.UID = "new" }},
	} {
		pod := readyPod("web")
		pod.Status.Conditions[0].Status = corev1.ConditionFalse
		c.edit(&pod)
		var result rollout.Pods
		judgeWatched(&result, []corev1.Pod{pod}, &api.WatchedPods{UIDs: []types.UID{"web"}}, c.rebooted)
		if (result.Harm != "") != c.harmed {
			t.Errorf("a pod that %s gives %q", name, result.Harm)
		}
	}
}

func TestCrashBetweenTwoLooksIsSeen(t *testing.T) {
	pod, at := readyPod("web"), time.Unix(500, 0)
	crashed(&pod, 1, at)
	var result rollout.Pods
	judgeWatched(&result, []corev1.Pod{readyPod("other"), pod}, &api.WatchedPods{UIDs: []types.UID{"other", "web"}}, false)
	if result.Harm != "" || !result.Disturbed.Equal(at) || result.DisturbedPod != "default/web" {
		t.Errorf("it gives %+v", result)
	}
}
