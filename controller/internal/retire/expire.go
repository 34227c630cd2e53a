package retire

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
)

// keepFor is how long a KilnNode outlives its Node where no cloud can say whether the machine is gone.
const keepFor = 7 * 24 * time.Hour

// expire deletes such a KilnNode in time. It dates the absence itself, since no rollout does that for a pool that is gone.
func (r *reconciler) expire(ctx context.Context, record *api.KilnNode, hasNode bool) (ctrl.Result, error) {
	since := record.Spec.AbsentSince
	switch {
	case hasNode && since == nil:
		return ctrl.Result{}, nil
	case hasNode:
		return r.setAbsentSince(ctx, record, nil)
	case since == nil && record.Status.Set == "" && time.Since(record.Spec.Identity.Admitted.Time) < time.Minute:
		return ctrl.Result{RequeueAfter: time.Minute}, nil // it is still joining, which should cost no write
	case since == nil:
		return r.setAbsentSince(ctx, record, new(metav1.Now()))
	}
	if left := keepFor - time.Since(since.Time); left > 0 {
		return ctrl.Result{RequeueAfter: left}, nil
	}
	unchanged := client.Preconditions{UID: &record.UID, ResourceVersion: &record.ResourceVersion}
	if err := r.client.Delete(ctx, record, unchanged); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, fmt.Errorf("removing the KilnNode: %w", err)
	}
	ctrl.LoggerFrom(ctx).Info("removed the KilnNode, since it has had no Node for seven days")
	return ctrl.Result{}, nil
}

func (r *reconciler) setAbsentSince(ctx context.Context, record *api.KilnNode, since *metav1.Time) (ctrl.Result, error) {
	record.Spec.AbsentSince = since
	if err := r.client.Update(ctx, record); apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	} else if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, fmt.Errorf("recording whether the Node is absent: %w", err)
	}
	return ctrl.Result{}, nil
}
