package aws

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

func TestTheProofIsASignedCallThatHoldsNoSecretKey(t *testing.T) {
	n := fakenode.NewVendor(t)
	i := &fakecloud.Instance{ID: "i-0abc", Role: "nodes", Zone: "eu-west-1b", Address: "10.0.0.7"}
	n.Network.Serve("169.254.169.254:80", i)
	service := metadata.New(n.Machine(), &api.NodeConfig{})
	instance, err := Cloud{}.Describe(t.Context(), service)
	var p proof.Proof
	n.Must(err, Cloud{}.Prove(t.Context(), service, &instance, &p, "binding"))
	id, secret, _ := i.Keys()
	fakenode.Contains(t, p.AWS.Query, "Action=GetCallerIdentity", id, proof.Header)
	if p.AWS.Region != "eu-west-1" || instance.Name != i.Name() || strings.Contains(p.AWS.Query, secret) {
		t.Errorf("got %+v for %+v", p.AWS, instance)
	}
}
