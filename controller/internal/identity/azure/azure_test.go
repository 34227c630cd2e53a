package azure

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/controller/internal/identity/identitytest"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

func TestMain(m *testing.M) { identitytest.Main(m) }

const group = "/subscriptions/" + fakecloud.Subscription + "/resourceGroups/Nodes/providers/Microsoft.Compute/"

func TestCloudJoinByAzureProof(t *testing.T) {
	members := api.Members{
		Azure: []api.AzureMember{{Subscription: strings.ToUpper(fakecloud.Subscription), ResourceGroup: "NODES", ScaleSet: "web"}},
	}
	clouds, victim := identity.Clouds{&Cloud{}},
		&fakecloud.Machine{ID: group + "virtualMachineScaleSets/web/virtualMachines/9", VMID: "victim", ComputerName: "web-1"}
	for name, c := range map[string]struct {
		before func(*fakecloud.Machine)
		after  func(*proof.Azure)
		want   string
	}{
		"uniform set": {want: "admitted: /virtualmachinescalesets/web/virtualmachines/0"},
		"flexible set": {before: func(m *fakecloud.Machine) {
			m.ID, m.Flexible = group+"virtualMachines/web_1", group+"virtualMachineScaleSets/Web"
		}, want: "admitted: web_1"},
		"in no set": {before: func(m *fakecloud.Machine) { m.ID = group + "virtualMachines/web" }, want: "refused: no member's scale set"},

		"another group": {before: func(m *fakecloud.Machine) {
			m.ID = strings.Replace(m.ID, "Nodes", "Other", 1)
		}, want: "refused: no member's subscription"},

		"another subscription": {before: func(m *fakecloud.Machine) {
			m.ID = strings.Replace(m.ID, "0a1b", "ffff", 1)
		}, want: "refused: no member's subscription"},
		"a subscription that it is not in": {
			before: func(m *fakecloud.Machine) { m.ID = strings.Replace(m.ID, "0a1b", "ffff", 1) },
			after:  func(p *proof.Azure) { p.ResourceID = victim.ID }, want: "refused: no machine of its own subscription",
		},
		"another machine's id": {after: func(p *proof.Azure) { p.ResourceID = victim.ID }, want: "refused: is not that of"},
		"a path for an id":     {after: func(p *proof.Azure) { p.ResourceID += "/../9" }, want: "refused: no machine"},
		"not listed yet":       {after: func(p *proof.Azure) { p.ResourceID += "1" }, want: "waits: does not list"},
		"edited": {after: func(p *proof.Azure) {
			p.Document = []byte(strings.Replace(string(p.Document), "my-own", "victim", 1))
		}, want: "refused: damaged"},
		"signed by a website": {before: func(m *fakecloud.Machine) {
			m.Signer = identitytest.PKI.Signer("notmetadata.azure.com", fakecloud.IssuerURL)
		}, want: "refused: not signed by"},
		"a root of its own": {before: func(m *fakecloud.Machine) {
			m.Signer = fakecloud.NewPKI().Signer("metadata.azure.com", fakecloud.IssuerURL)
		}, want: "again: no chain"},
		"a CA that is out of reach": {before: func(m *fakecloud.Machine) {
			m.Signer = identitytest.PKI.Signer("metadata.azure.com", fakecloud.IssuerURL+"x")
		}, want: "waits: fetching the CA"},
	} {
		m := &fakecloud.Machine{
			ID: group + "virtualMachineScaleSets/web/virtualMachines/0", VMID: "my-own", ComputerName: "Web-1",
			Signer: identitytest.PKI.Signer("westeurope.metadata.azure.com", fakecloud.IssuerURL),
		}
		if c.before != nil {
			c.before(m)
		}
		identitytest.Azure.Do(func() { identitytest.Azure.Machines = []*fakecloud.Machine{m, victim} })
		identitytest.Expect(t, name, identitytest.Outcome(t, clouds, "web-1", members, func(p *proof.Proof, binding string) {
			p.Azure = (&proof.Azure{ResourceID: m.ID, Document: m.Attest(proof.Nonce(binding), time.Now())})
			if c.after != nil {
				c.after(p.Azure)
			}
		}), c.want)
	}

	before := identitytest.Proxied.Load()
	victim.Signer = identitytest.PKI.Signer("metadata.azure.com", "http://internal.example/pkiops/certs/a.crt")
	identitytest.Expect(t, "a CA elsewhere", identitytest.Outcome(t, clouds, "web-1", members, func(p *proof.Proof, binding string) {
		p.Azure = &proof.Azure{ResourceID: victim.ID, Document: victim.Attest(proof.Nonce(binding), time.Now())}
	}), "again: no chain")
	if identitytest.Proxied.Load() != before {
		t.Error("the controller went where a stranger's certificate sent it")
	}
}

func TestCloudJoinTellsAMachineThatIsGoneFromAnOutage(t *testing.T) {
	vm, clouds := &fakecloud.Machine{ID: group + "virtualMachines/a", VMID: "1", ComputerName: "A", Address: "10.0.0.4"},
		identity.Clouds{&Cloud{}}
	identitytest.Azure.Do(func() { identitytest.Azure.Machines = []*fakecloud.Machine{vm} })
	m, err := clouds.Find(t.Context(), api.Identity{Instance: vm.ID, VMID: "1"})
	if err != nil || m.Owns(t.Context(), []string{"a"}, []netip.Addr{netip.MustParseAddr("::ffff:10.0.0.4")}) != nil {
		t.Fatalf("got %+v, %v", m, err)
	}
	for _, gone := range []api.Identity{{Instance: vm.ID, VMID: "0"}, {Instance: vm.ID + "b"}} {
		if _, err := clouds.Find(t.Context(), gone); !errors.Is(err, identity.ErrGone) {
			t.Errorf("%v: got %v", gone, err)
		}
	}
	identitytest.Azure.Do(func() { identitytest.Azure.Allowed = []string{} })
	defer identitytest.Azure.Do(func() { identitytest.Azure.Allowed = nil })
	if _, err := clouds.Find(t.Context(), api.Identity{Instance: vm.ID + "b"}); errors.Is(err, identity.ErrGone) ||
		!strings.Contains(fmt.Sprint(err), "403 AuthorizationFailed") {
		t.Errorf("got %v", err)
	}
}
