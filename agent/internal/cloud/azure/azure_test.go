package azure

import (
	"bytes"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

func TestTheAttestedDocumentCoversTheBinding(t *testing.T) {
	n := fakenode.NewVendor(t)
	vm := &fakecloud.Machine{
		ID: "/subscriptions/ab/resourceGroups/web/providers/Microsoft.Compute/virtualMachines/a", ComputerName: "A",
		Signer: fakecloud.NewPKI().Signer("metadata.azure.com", fakecloud.IssuerURL),
	}
	n.Network.Serve("169.254.169.254:80", vm)
	service, binding := metadata.New(n.Machine(), &api.NodeConfig{}), fetch.Sum([]byte("key"))
	instance, err := Cloud{}.Describe(t.Context(), service)
	var p proof.Proof
	n.Must(err, Cloud{}.Prove(t.Context(), service, &instance, &p, binding))
	if instance.Name != "a" || p.Azure.ResourceID != vm.ID || !bytes.Contains(p.Azure.Document, []byte(proof.Nonce(binding))) {
		t.Errorf("got %+v for %+v", p.Azure, instance)
	}
}
