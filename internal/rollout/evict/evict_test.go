package evict

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
)

func TestDrainLeavesWhatBelongsToTheNode(t *testing.T) {
	cordoned := time.Unix(100, 0)
	owned := func(kind string, created int64, tolerations ...corev1.Toleration) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				CreationTimestamp: metav1.Unix(created, 0), OwnerReferences: []metav1.OwnerReference{{Kind: kind, Controller: new(true)}},
			},
			Spec: corev1.PodSpec{Tolerations: tolerations},
		}
	}
	all, notReady := corev1.Toleration{Operator: corev1.TolerationOpExists}, corev1.Toleration{Key: corev1.TaintNodeNotReady}
	for name, c := range map[string]struct {
		pod  corev1.Pod
		goes bool
	}{
		"bare":   {corev1.Pod{}, true},
		"static": {corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}}}, false},

		"of a DaemonSet":                {owned("DaemonSet", 1), false},
		"tolerant, from before":         {owned("ReplicaSet", 1, all), true},
		"tolerant, and back already":    {owned("ReplicaSet", 101, all), false},
		"scheduled as the cordon began": {owned("ReplicaSet", 101, notReady), true},
	} {
		if ForDrain(cordoned)(&c.pod) != c.goes {
			t.Errorf("a pod that is %s: want %v", name, c.goes)
		}
	}
}

func TestWhatNoDrainMoves(t *testing.T) {
	const blocks, goes = true, false
	disk := []corev1.Volume{{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	memory := []corev1.Volume{
		{Name: "shm", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
	}
	for name, c := range map[string]struct {
		owner       string
		annotations map[string]string
		volumes     []corev1.Volume
		policy      api.EmptyDirPolicy
		want        bool
	}{
		"bare":                 {want: blocks},
		"bare and safe":        {annotations: map[string]string{safeToEvict: "true"}, want: goes},
		"static and safe":      {annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash", safeToEvict: "true"}, want: blocks},
		"on disk":              {owner: "ReplicaSet", volumes: disk, want: blocks},
		"on disk, with Delete": {owner: "ReplicaSet", volumes: disk, policy: api.EmptyDirDelete, want: goes},
		"on disk and safe":     {owner: "ReplicaSet", volumes: disk, annotations: map[string]string{safeToEvict: "true"}, want: goes},
		"on a disk given up":   {owner: "ReplicaSet", volumes: disk, annotations: map[string]string{safeVolumes: "tmp, cache"}, want: goes},
		"on another disk":      {owner: "ReplicaSet", volumes: disk, annotations: map[string]string{safeVolumes: "tmp"}, want: blocks},
		"in memory":            {owner: "ReplicaSet", volumes: memory, want: goes},
		"of a DaemonSet":       {owner: "DaemonSet", volumes: disk, annotations: map[string]string{safeToEvict: "false"}, want: goes},

		"unsafe, with Delete": {
			owner: "Job", annotations: map[string]string{safeToEvict: "false"}, policy: api.EmptyDirDelete, want: blocks,
		},

		"not to be disrupted":     {owner: "Job", annotations: map[string]string{doNotDisrupt: "true"}, want: blocks},
		"that may be disrupted":   {owner: "Job", annotations: map[string]string{doNotDisrupt: "false"}, want: goes},
		"safe for one autoscaler": {owner: "Job", annotations: map[string]string{doNotDisrupt: "true", safeToEvict: "true"}, want: blocks},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: c.annotations}, Spec: corev1.PodSpec{Volumes: c.volumes}}
		pod.Status.StartTime = new(metav1.Unix(1, 0))
		if c.owner != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: c.owner, Controller: new(true)}}
		}
		if why := neverEvicted(pod, c.policy); (why != "") != c.want {
			t.Errorf("a pod that is %s gives %q", name, why)
		} else if c.want {
			judged, err := new(Surveyor).judge(t.Context(), pod, c.policy)
			if err != nil || !judged.Fixed {
				t.Fatalf("a pod that is %s gives %+v: %v", name, judged, err)
			}
			Evict(t.Context(), nil, []Pod{judged}) // with no client, a request would panic
		}
	}
}

func TestRecycleDrainsOnlyForADaemonSetsPod(t *testing.T) {
	owned := func(kind, uid string) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				UID: types.UID(uid), OwnerReferences: []metav1.OwnerReference{{Kind: kind, Controller: new(true)}},
			},
		}
	}
	pods := []corev1.Pod{owned("ReplicaSet", "a"), owned("ReplicaSet", "b"), owned("DaemonSet", "c")}
	for old, want := range map[string]string{"a": "a", "c": "ab", "ac": "ab"} {
		choice, _ := ForRecycle(pods, strings.Split(old, ""), time.Now())
		var got string
		for i := range pods {
			if choice(&pods[i]) {
				got += string(pods[i].UID)
			}
		}
		if got != want {
			t.Errorf("with %s on old shims, %s go first", old, got)
		}
	}
}
