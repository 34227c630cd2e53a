package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	informers "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/nodes"
)

const pageSize = 250

// leanCache never holds all objects whole, not even while it first lists them.
func leanCache() cache.Options {
	var sets commonSets
	return cache.Options{
		DefaultTransform: func(object any) (any, error) {
			if record, ok := object.(*api.KilnNode); ok {
				s := &record.Status
				s.Running, s.Installed, s.Baked = sets.share(s.Running), sets.share(s.Installed), sets.share(s.Baked)
			}
			if o, ok := object.(runtime.Object); ok {
				return o, trim(o)
			}
			return object, nil
		},
		NewInformer: func(
			source informers.ListerWatcher, kind runtime.Object, resync time.Duration, indexers informers.Indexers,
		) informers.SharedIndexInformer {
			return informers.NewSharedIndexInformer(inPages(informers.ToListerWatcherWithContext(source)), kind, resync, indexers)
		},
	}
}

// inPages trims each page as it arrives. It serves only where the API server cannot stream the list.
func inPages(source informers.ListerWatcherWithContext) *informers.ListWatch {
	return &informers.ListWatch{
		WatchFuncWithContext: source.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			// Asked for a version, the server ignores the limit.
			o.ResourceVersion, o.ResourceVersionMatch, o.Limit = "", "", pageSize
			page, err := source.ListWithContext(ctx, o)
			if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, trim)
		},
	}
}

// trim drops most of an object's bytes. Nodes are only ever patched, so nothing is lost.
func trim(object runtime.Object) error {
	if o, ok := object.(metav1.Object); ok && o.GetManagedFields() != nil {
		o.SetManagedFields(nil)
	}
	if node, ok := object.(*corev1.Node); ok {
		node.Annotations = nodes.Watched(node.Annotations)
		info := node.Status.NodeInfo
		node.Status = corev1.NodeStatus{Conditions: onlyReady(node.Status.Conditions), NodeInfo: corev1.NodeSystemInfo{
			KubeletVersion: info.KubeletVersion, ContainerRuntimeVersion: info.ContainerRuntimeVersion, KernelVersion: info.KernelVersion,
			BootID: info.BootID,
		}}
	}
	return nil
}

func onlyReady(conditions []corev1.NodeCondition) []corev1.NodeCondition {
	for _, condition := range conditions {
		if condition.Type == corev1.NodeReady {
			return []corev1.NodeCondition{condition}
		}
	}
	return nil
}

// commonSets lets the cached KilnNodes share their sets of components, of which a fleet has few. Nothing writes to a cached object.
type commonSets struct {
	mutex sync.Mutex
	// recent has the newest last.
	recent []map[api.ComponentName]api.Release
}

const maxCommonSets = 64

func (c *commonSets) share(set map[api.ComponentName]api.Release) map[api.ComponentName]api.Release {
	if len(set) == 0 {
		return set
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, known := range slices.Backward(c.recent) {
		if maps.Equal(known, set) {
			return known
		}
	}
	c.recent = append(c.recent[max(len(c.recent)+1-maxCommonSets, 0):], set)
	return set
}
