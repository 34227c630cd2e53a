package userdata

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// limits are in bytes, before the base64 of the cloud's API.
var limits = map[api.Platform]int{api.AWS: 16384, api.Azure: 65536}

// cloudOf is empty for `cloud: none`, which a machine on any cloud may say.
func cloudOf(config *api.NodeConfig) api.Platform {
	if cloud := api.Platform(config.Cloud); cloud == api.AWS || cloud == api.Azure {
		return cloud
	}
	return ""
}

// platform returns the one whose limit applies, or nothing if that is unknown.
func (o Options) platform() api.Platform {
	named := cmp.Or(cloudOf(o.Config), o.Platform)
	if named != "" || o.Stock == nil {
		return named
	}
	for _, strictest := range []api.Platform{api.AWS, api.Azure, api.QEMU} {
		if slices.Contains(o.Stock.Platforms, strictest) {
			return strictest
		}
	}
	return ""
}

func unknownCloudWarning(size int) string {
	return fmt.Sprintf("the user data is %d bytes, and aws takes %d at most, azure %d; "+
		"name the cloud with --platform to have its limit checked",
		size, limits[api.AWS], limits[api.Azure])
}

// tooLarge charges each part what it adds to the output, escapes and all, so the parts add up.
func tooLarge(f format, all payload, platform api.Platform) error {
	steps := []struct {
		name, remedy string
		upTo         payload
	}{
		{"wrapping", "", payload{}},
		{"NodeConfig", "shorten the NodeConfig, as by giving `cluster.caHash` in place of `cluster.ca`", payload{config: all.config}},
		{"SSH keys", "give fewer SSH keys, or ed25519 ones, which are short", payload{config: all.config, keys: all.keys}},
		{
			"stock bootstrap", "shorten the Image's `files`, or build the image and drop --stock",
			payload{config: all.config, keys: all.keys, stock: all.stock},
		},
		{
			"merged file", "bake the merged file's content into the image, or host it and merge a file that names its URL (`#include`, " +
				"or `ignition.config.merge`)", all,
		},
	}
	var (
		table          strings.Builder
		total, largest int
		remedy         string
	)
	for _, step := range steps {
		text, err := f.encode(step.upTo)
		if err != nil {
			return err
		}
		size := len(text) - total
		total = len(text)
		fmt.Fprintf(&table, "  %-16s%8d\n", step.name, size)
		if size > largest && step.remedy != "" {
			largest, remedy = size, step.remedy
		}
	}
	limit := limits[platform]
	return exit.Refuse("the user data is %d bytes, %d over the %d that %s takes:\n%sTo make it fit, %s", total, total-limit, limit,
		platform, &table, remedy)
}
