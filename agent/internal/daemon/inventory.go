package daemon

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
)

// maxUpload is the CRD's bound.
const maxUpload = 256 << 10

// inventoryState is what the daemon knows of the cluster's copy of its inventory.
type inventoryState struct {
	watcher packages.Watcher
	failure errorLog
	// name was last asked for at askedAt, and isMissing was the answer.
	name      string
	askedAt   time.Time
	isMissing bool
}

// packageStatus holds the inventory itself only while the cluster lacks it, so that of many equal nodes few send it.
func (d *daemon) packageStatus(ctx context.Context, phase api.OrderPhase) api.PackageStatus {
	s, m := &d.inventory, d.machine
	status, err := s.watcher.Status(m, phase)
	s.failure.log(ctx, err)
	if status.Inventory == "" {
		return status
	}
	if s.name != status.Inventory || s.isMissing || m.Clock.Since(s.askedAt) >= resync {
		client, err := m.AsNode(d.config.Load().Cluster.Server)
		if err == nil {
			_, err = kube.GetMetadata(ctx, client, kube.KilnInventories+"/"+status.Inventory)
		}
		// A controller of 0.1.0 gives no right to ask. Any other error shows when the report is sent.
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			s.name, s.askedAt, s.isMissing = status.Inventory, m.Clock.Now(), apierrors.IsNotFound(err)
		}
	}
	if s.isMissing && len(s.watcher.Packed) <= maxUpload {
		// A report of the boot steps may have taken it out of the KilnNode, so that is read again.
		status.Upload, d.sentAt = s.watcher.Packed, time.Time{}
	}
	return status
}
