// Package stock holds what user data tells the agent to install on a vendor's unmodified image.
package stock

import (
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Path is where user data puts the Plan.
const Path = "/etc/nodekiln/stock.json"

// InstallUnit installs the Plan.
const InstallUnit = "nodekiln-install.service"

// InstallCommand is the entry of cloud-init's runcmd that starts it.
var InstallCommand = []string{"systemctl", "enable", "--now", "--no-block", InstallUnit}

// Format is the version of Plan. User data pins its agent, so the two always fit.
const Format = 1

// Plan is a lock's node layer for one architecture.
type Plan struct {
	Format     int                             `json:"format"`
	Image      store.Image                     `json:"image"`
	Components map[api.ComponentName]Component `json:"components"`
	Files      []filetree.Entry                `json:"files,omitempty"`
}

// Component says where a pinned component is.
type Component struct {
	api.Release

	URL string `json:"url"`
}
