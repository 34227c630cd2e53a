package inventories

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
)

const (
	sweepInterval = 10 * time.Minute
	// keepSets is how long a new KilnPackageSet may wait for the pool that names it.
	keepSets = 24 * time.Hour
)

func (r *reconciler) sweepAlways(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.sweep(ctx); err != nil && ctx.Err() == nil {
			ctrl.Log.Error(err, "removing unused inventories and package sets")
		}
	}, sweepInterval)
	return nil
}

// sweep deletes what no node and no pool names. An agent uploads its inventory again if that goes at the wrong moment.
func (r *reconciler) sweep(ctx context.Context) error {
	r.mutex.Lock()
	clear(r.stored)
	r.mutex.Unlock()
	var (
		records api.KilnNodeList
		pools   api.KilnPoolList
	)
	if err := errors.Join(r.client.List(ctx, &records, client.UnsafeDisableDeepCopy), r.live.List(ctx, &pools)); err != nil {
		return fmt.Errorf("listing KilnNodes and pools: %w", err)
	}
	used := map[string]bool{}
	for i := range records.Items {
		status := &records.Items[i].Status.Packages
		used[status.Inventory], used[status.Pin] = true, true
	}
	for _, pool := range pools.Items {
		pins := pool.Spec.Packages
		if s := pool.Status.Rollout; s != nil && s.Previous != nil {
			pins = slices.Concat(pins, s.Approved.Packages, s.Previous.Packages)
		} else if s != nil {
			pins = slices.Concat(pins, s.Approved.Packages)
		}
		for _, pin := range pins {
			used[pin.SHA256] = true
		}
	}
	return errors.Join(
		r.deleteUnused(ctx, "KilnInventory", used, sweepInterval),
		r.deleteUnused(ctx, "KilnPackageSet", used, keepSets, client.HasLabels{api.DisposableLabel}),
	)
}

func (r *reconciler) deleteUnused(ctx context.Context, kind string, used map[string]bool, age time.Duration,
	only ...client.ListOption) error {
	list := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: api.Version, Kind: kind + "List"}}
	if err := r.live.List(ctx, &list, only...); err != nil {
		return fmt.Errorf("listing each %s: %w", kind, err)
	}
	for _, object := range list.Items {
		if used[object.Name] || time.Since(object.CreationTimestamp.Time) < age {
			continue
		}
		object.TypeMeta = metav1.TypeMeta{APIVersion: api.Version, Kind: kind}
		if err := r.client.Delete(ctx, &object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the %s %.12s: %w", kind, object.Name, err)
		}
	}
	return nil
}
