// Package userdata wraps a NodeConfig for a machine's first boot.
package userdata

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// The formats.
const (
	CloudInit = "cloud-init"
	Ignition  = "ignition"
)

// Options says what goes into the user data. Only Config is required.
type Options struct {
	Config   *api.NodeConfig
	Format   string
	Platform api.Platform
	Merge    string // the path of the user's own user data
	KeyFiles []string
	Stock    *Stock
}

// Result is user data that fits its cloud.
type Result struct {
	Text     []byte
	Warnings []string
}

// payload is what a format wraps. Each field can be left out, which is how parts are measured.
type payload struct {
	config []byte
	keys   []string
	stock  *Stock
	// way is how a stock image reaches the agent's URL.
	way    downloadProxy
	merged bool
}

type format interface {
	// mergeInput takes in the user's own file, unless it would undo some of ours.
	mergeInput(theirs input, ours payload) (warnings []string, err error)
	encode(payload) ([]byte, error)
}

// Check refuses options that contradict each other. It reads no file, so it can run before slow work.
func (o Options) Check() error {
	cloud := cloudOf(o.Config)
	switch {
	case o.Config.Adopted:
		return exit.Refuse("the NodeConfig is an adopted node's, and cannot join a new one; start from what `nodekiln init` writes")
	case !slices.Contains([]string{"", CloudInit, Ignition}, o.Format):
		return exit.Refuse("--format %q is unknown; use cloud-init or ignition", o.Format)
	case !slices.Contains([]api.Platform{"", api.AWS, api.Azure, api.QEMU}, o.Platform):
		return exit.Refuse("--platform %q is unknown; use aws, azure or qemu", o.Platform)
	case cloud != "" && o.Platform != "" && cloud != o.Platform:
		return exit.Refuse("--platform %s contradicts the NodeConfig's `cloud: %s`; drop the flag, or change the field", o.Platform, cloud)
	case o.Stock != nil && o.Format != "" && o.Format != o.Stock.Format:
		return exit.Refuse("the distro of --stock reads %s, not %s; drop --format", o.Stock.Format, o.Format)
	}
	return nil
}

// Render returns the user data. The same options and files give the same bytes.
func Render(o Options) (Result, error) {
	if err := o.Check(); err != nil {
		return Result{}, err
	}
	all := payload{stock: o.Stock, merged: o.Merge != ""}
	var err error
	if all.config, err = spec.Encode(o.Config); err != nil {
		return Result{}, fmt.Errorf("encoding the NodeConfig: %w", err)
	}
	if all.way, err = proxyFor(o.Stock, o.Config); err != nil {
		return Result{}, err
	}
	if all.keys, err = readKeys(o.KeyFiles); err != nil {
		return Result{}, err
	}
	var result Result
	f := o.format()
	if all.merged {
		theirs, err := readInput(o.Merge)
		if err != nil {
			return Result{}, err
		}
		if result.Warnings, err = f.mergeInput(theirs, all); err != nil {
			return Result{}, err
		}
	}
	if result.Text, err = f.encode(all); err != nil {
		return Result{}, err
	}
	platform, size := o.platform(), len(result.Text)
	if limit, limited := limits[platform]; limited && size > limit {
		return Result{}, tooLarge(f, all, platform)
	}
	if platform == "" && size > limits[api.AWS] {
		result.Warnings = append(result.Warnings, unknownCloudWarning(size))
	}
	return result, nil
}

func (o Options) format() format {
	name := o.Format
	if o.Stock != nil {
		name = cmp.Or(name, o.Stock.Format)
	}
	if name == Ignition {
		return new(ignition)
	}
	return new(cloudInit)
}
