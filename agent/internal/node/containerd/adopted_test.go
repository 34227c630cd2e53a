package containerd

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestAPinOfThePluginsIsRefusedWhereItWouldNotTakeEffect(t *testing.T) {
	settings, err := parseSettings("[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '/usr/lib/cni/'")
	if err != nil {
		t.Fatal(err)
	}
	image := store.Image{Adopted: &store.Adoption{PluginDir: settings.PluginDir, Plugins: "found"}}
	for digest, code := range map[string]int{"found": exit.Done, "pinned": exit.BadInput} {
		_, err := Configure(store.Set{Components: map[api.ComponentName]api.Release{api.CNI: {SHA256: digest}}}, image, api.ContainerdSettings{})
		if exit.Code(err) != code || err != nil && !strings.Contains(err.Error(), "from /usr/lib/cni,") {
			t.Errorf("with the %s plugins: %v", digest, err)
		}
	}
}
