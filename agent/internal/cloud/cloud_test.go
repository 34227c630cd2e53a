package cloud

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

// serve returns the config of a node whose metadata service is the handler.
func serve(n *fakenode.Node, cloud api.Cloud, service http.Handler) *api.NodeConfig {
	n.Network.Serve("169.254.169.254:80", service)
	return &api.NodeConfig{Cloud: cloud}
}

func learn(t *testing.T, n *fakenode.Node, j *journal.Journal, config *api.NodeConfig) string {
	t.Helper()
	if err := Learn(t.Context(), n.Machine(), j, config); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(j.Instance.Name, " ", j.Instance.ProviderID, " ", j.Instance.Region, " ", j.Instance.Zone, " ", j.Instance.Type)
}

func instance() *fakecloud.Instance {
	return &fakecloud.Instance{ID: "i-0abc", Zone: "eu-west-1b", Type: "t3.medium", Address: "10.0.0.7"}
}

func TestCloudJoinNamesAnInstanceAsEC2Does(t *testing.T) {
	n := fakenode.NewVendor(t)
	const ip = "ip-10-0-0-7.eu-west-1.compute.internal"
	for _, c := range []struct{ hostname, zone, address, want string }{
		{ip, "eu-west-1b", "10.0.0.7", ip},
		{"", "eu-west-1b", "10.0.0.7", ip},
		{"ip-10-0-0-7", "eu-west-1b", "10.0.0.7", ip},
		{"IP-10-0-0-7.Corp.Example\n", "eu-west-1b", "10.0.0.7", ip},
		{"ip-10-0-0-7.a.example b.example", "eu-west-1b", "10.0.0.7", ip},
		{"ip-10-0-0-7.corp.example", "us-east-1a", "10.0.0.7", "ip-10-0-0-7.ec2.internal"},
		{"i-0abc.corp.example", "eu-west-1b", "10.0.0.7", "i-0abc.eu-west-1.compute.internal"},
		{"", "eu-west-1b", "", "i-0abc.eu-west-1.compute.internal"},
	} {
		i := instance()
		i.Hostname, i.Zone, i.Address = c.hostname, c.zone, c.address
		if got, want := learn(t, n, &journal.Journal{}, serve(n, "aws", i)),
			fmt.Sprintf("%s aws:///%s/i-0abc %s %[2]s t3.medium", c.want, c.zone, i.Region()); got != want {
			t.Errorf("%q: got %s, want %s", c.hostname, got, want)
		}
	}
}

func TestCloudJoinLowersOnlyTheGroupOfAnAzureID(t *testing.T) {
	n := fakenode.NewVendor(t)
	for _, c := range []struct{ resource, zone, wantZone string }{
		{"virtualMachines/Web_01", "", "0"}, {"virtualMachineScaleSets/Web/virtualMachines/12", "3", "westeurope-3"},
	} {
		vm := &fakecloud.Machine{
			ID: "/subscriptions/AB-12/resourcegroups/Web/providers/Microsoft.Compute/" + c.resource, ComputerName: "Web00000C",
			Zone: c.zone, Size: "Standard_D2as_v5",
		}
		want := "web00000c azure:///subscriptions/ab-12/resourceGroups/web/providers/Microsoft.Compute/" + c.resource + " westeurope " +
			c.wantZone + " Standard_D2as_v5"
		if got := learn(t, n, &journal.Journal{}, serve(n, "azure", vm)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCloudJoinOutlastsAMetadataServiceThatFailsAtFirst(t *testing.T) {
	n := fakenode.NewVendor(t)
	i := instance()
	var calls atomic.Int32
	config := serve(n, "aws", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch call := calls.Add(1); call {
		case 1, 3, 4, 6:
			w.WriteHeader(map[int32]int{1: 500, 3: 404, 4: 410, 6: 429}[call])
		case 7:
			panic(http.ErrAbortHandler)
		case 8:
			i.ExpireSessions()
			fallthrough
		default:
			i.ServeHTTP(w, r)
		}
	}))
	j := &journal.Journal{}
	learn(t, n, j, config)
	if calls.Load() != 10 {
		t.Errorf("it took %d calls", calls.Load())
	}
	// An optional key is asked for once.
	var p proof.Proof
	if err := Prove(t.Context(), n.Machine(), config, j.Instance, &p, "binding"); err != nil || p.AWS != nil || calls.Load() != 12 {
		t.Errorf("got %+v, %v, after %d calls", p, err, calls.Load())
	}
}

func TestCloudJoinedNodeFollowsItsTypeAndNeedsNoMetadata(t *testing.T) {
	n := fakenode.NewVendor(t)
	j, resized := &journal.Journal{Boot: "1"}, instance()
	resized.ID, resized.Type = "i-0def", "m7i.large"
	first := learn(t, n, j, serve(n, "aws", instance()))
	j.Member = &journal.Member{}
	if got := learn(t, n, j, serve(n, "aws", resized)); got != first {
		t.Errorf("in the same boot it became %s", got)
	}
	j.Boot = "2"
	if got := learn(t, n, j, serve(n, "aws",
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))); got != first {
		t.Errorf("with no metadata it became %s", got)
	}
	if got := learn(t, n, j, serve(n, "aws", resized)); got != strings.Replace(first, "t3.medium", "m7i.large", 1) {
		t.Errorf("after a resize it became %s", got)
	}
	want := "map[node.kubernetes.io/instance-type:m7i.large topology.kubernetes.io/region:eu-west-1 topology.kubernetes.io/zone:mine]"
	if got := fmt.Sprint(Labels(j.Instance, map[string]string{"topology.kubernetes.io/zone": "mine"})); got != want {
		t.Errorf("the labels are %s", got)
	}
}

func TestCloudJoinReadsTheCloudFromDMI(t *testing.T) {
	const assetTag = "7783-7084-3265-9085-8269-3286-77"
	for _, c := range []struct{ field, value, configured, want string }{
		{"sys_vendor", "QEMU", "", ""},
		{"sys_vendor", "QEMU", "aws", "aws"},
		{"sys_vendor", "Amazon EC2", "", "aws"},
		{"sys_vendor", "Amazon EC2", "none", ""},
		{"sys_vendor", "Amazon EC2", "azure", "refused"},
		{"chassis_asset_tag", assetTag, "", "azure"},
		{"chassis_asset_tag", assetTag, "aws", "refused"},
	} {
		m := &machine.Machine{Root: t.TempDir()}
		if err := m.WriteFile("/sys/class/dmi/id/"+c.field, []byte(c.value+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		var got api.Cloud
		found, err := find(m, api.Cloud(c.configured))
		if exit.Code(err) == exit.BadInput {
			got = "refused"
		} else if found != nil {
			got = found.Name()
		}
		if string(got) != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
