package install

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/stock"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// planned returns a vendor's machine whose user data names the baked releases, which a local server has.
func planned(t *testing.T) *fakenode.Node {
	t.Helper()
	n := fakenode.NewVendor(t)
	server := httptest.NewServer(http.FileServer(http.Dir(n.Path("/srv"))))
	t.Cleanup(server.Close)
	plan := stock.Plan{
		Format: stock.Format, Image: fakenode.Image(), Components: map[api.ComponentName]stock.Component{},
		Files: []filetree.Entry{filetree.File("/etc/motd", "ours")},
	}
	for _, name := range api.RuntimeComponents {
		r := fakenode.NewRelease(name, fakenode.BakedVersions[name])
		n.Pins(r)
		plan.Components[name] = stock.Component{
			Release: api.Release{Version: r.Version, SHA256: r.SHA256}, URL: server.URL + "/" + r.SHA256,
		}
	}
	text, err := json.Marshal(plan)
	n.Must(err)
	n.Write(stock.Path, string(text))
	return n
}

func TestAVendorsMachineGetsTheLayerAndThenJoins(t *testing.T) {
	n := planned(t)
	n.Must(Run(t.Context(), n.Machine(), n.ConfigPath()))
	fakenode.Contains(t, n.TakeCalls(), "reload", "queue stop", "queue start nodekiln-up")
	if _, err := booted.Up(t, n); err != nil || n.Read("/etc/motd") != "ours" {
		t.Errorf("the spec's file is %q: %v", n.Read("/etc/motd"), err)
	}
}

func TestNothingIsInstalledFromAWrongFileOrOnAnotherDistro(t *testing.T) {
	runc := fakenode.NewRelease(api.Runc, fakenode.BakedVersions[api.Runc])
	for file, want := range map[string]string{"/srv/" + runc.SHA256: "not the pinned", "/etc/os-release": "this machine runs ubuntu"} {
		n := planned(t)
		n.Write(file, "ID=ubuntu")
		err := Run(t.Context(), n.Machine(), n.ConfigPath())
		if exit.Code(err) != exit.BadInput || !strings.Contains(err.Error(), want) || n.Has(store.ImageFile) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
