package publish

import (
	"context"

	"github.com/nodekiln/nodekiln/api"
)

// Cloud makes images of disks. R describes what it has made. Each cloud has a folder of its own.
type Cloud[R any] interface {
	// Platform is that of the disks which it takes.
	Platform() api.Platform
	// Plan lists what Publish would make, and contacts nothing.
	Plan(ctx context.Context, disk *Disk) (Plan, error)
	// Connect reads the cloud's settings and credentials, so that a fault of those shows before the disk is read.
	Connect(ctx context.Context) error
	// Publish goes on from where an earlier run has stopped.
	Publish(ctx context.Context, disk *Disk) (R, error)
}

// Pruner removes the images of one cloud that nothing uses. After an error it returns what it has done.
type Pruner interface {
	Prune(ctx context.Context, keep Keep) ([]Item, error)
}
