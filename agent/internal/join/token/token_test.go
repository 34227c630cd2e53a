package token

import (
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestEachRefusalNamesItsCause(t *testing.T) {
	denied := &certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.CertificateDenied, Message: "the name is taken"}
	for want, c := range map[string]struct {
		spoil func(*fakenode.Node)
		code  int
	}{
		"does not match cluster.caHash": {func(n *fakenode.Node) { n.Config.Cluster.CAHash = "sha256:0" }, exit.BadInput},
		"has the wrong secret":          {func(n *fakenode.Node) { n.Config.Cluster.Token = "abcdef.ffffffffffffffff" }, exit.BadInput},
		"it is wrong or has expired":    {func(n *fakenode.Node) { n.Config.Cluster.Token = "zzzzzz.ffffffffffffffff" }, exit.BadInput},
		"does not belong to pool web":   {func(n *fakenode.Node) { n.Cluster.TokenPool = "db" }, exit.BadInput},
		"set `pool: web`":               {func(n *fakenode.Node) { n.Config.Pool = "" }, exit.BadInput},
		"the name is taken":             {func(n *fakenode.Node) { n.Cluster.Decision = denied }, exit.BadInput},
		"is not approved yet":           {func(n *fakenode.Node) { n.Cluster.Decision = nil }, exit.Failed},
		"reaching the API server":       {func(n *fakenode.Node) { n.Cluster.IsDown = true }, exit.Failed},
	} {
		n := fakenode.NewVendor(t)
		c.spoil(n)
		_, err := Method{}.Request(t.Context(), n.Machine(), n.Config, fakenode.Name)
		if exit.Code(err) != c.code || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got code %d: %v", want, exit.Code(err), err)
		}
	}
}

func TestARequestThatWasLeftPendingIsTakenUpWithTheSameKey(t *testing.T) {
	n := fakenode.NewVendor(t)
	approval := n.Cluster.Decision
	n.Cluster.Decision = nil
	_, pending := Method{}.Request(t.Context(), n.Machine(), n.Config, fakenode.Name)
	n.Cluster.Decision = approval
	got, err := Method{}.Request(t.Context(), n.Machine(), n.Config, fakenode.Name)
	if pending == nil || err != nil || len(n.Cluster.Requests) != 1 || string(got.CA) != n.Cluster.CA() {
		t.Errorf("got %v and then %v, with %d requests", pending, err, len(n.Cluster.Requests))
	}
}
