package render

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestAPinOfThePluginsIsRefusedWhereItWouldNotTakeEffect(t *testing.T) {
	adoption := &store.Adoption{PluginDir: "/usr/lib/cni", Plugins: "found"}
	for digest, code := range map[string]int{"found": exit.Done, "pinned": exit.BadInput} {
		_, err := Adopted(store.Set{Components: map[api.ComponentName]api.Release{api.CNI: {SHA256: digest}}},
			adoption, Config{Node: &api.NodeConfig{}})
		if exit.Code(err) != code || err != nil && !strings.Contains(err.Error(), "from /usr/lib/cni,") {
			t.Errorf("with the %s plugins: %v", digest, err)
		}
	}
}

func TestASetHoldsItsWholeConfigButForTheToken(t *testing.T) {
	config := Config{
		Node: &api.NodeConfig{
			Cluster: api.Cluster{Token: "abcdef.0123456789abcdef"}, Labels: map[string]string{"a": "b"},
			Kubelet: api.KubeletSettings{"maxPods": []byte("20"), "featureGates": []byte(`{"A": true, "B": true}`)},
		},
		Pool: &api.PoolConfig{Kubelet: api.KubeletSettings{"maxPods": []byte("30"), "featureGates": []byte(`{"B": false}`)}},
	}
	image := store.Image{Archives: []store.Archive{{Names: []string{"pause:1"}}}}
	components := store.Set{Components: map[api.ComponentName]api.Release{api.Containerd: {Version: "2.3.7"}}}
	set, err := Managed(components, image, config, Facts{})
	stored, errStored := ConfigOf(set)
	again, errAgain := Managed(components, image, stored, Facts{})
	if err := errors.Join(err, errStored, errAgain); err != nil || again.ID() != set.ID() || stored.Pool.ID() != config.Pool.ID() {
		t.Fatalf("%v: it went from %v to %v", err, set, again)
	}
	kubelet := KubeletOf(set)
	merged := string(kubelet["maxPods"]) + string(kubelet["featureGates"])
	if merged != `30{"A":true,"B":false}` || strings.Contains(fmt.Sprint(set), "0123456789") {
		t.Errorf("got %v", set)
	}
}
