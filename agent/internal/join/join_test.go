package join_test

import (
	"crypto/x509"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestAnExpiredCertificateIsReplacedAndTheKubeletRestarted(t *testing.T) {
	n := booted.New(t)
	n.Clock.Advance(fakenode.CertificateLasts + time.Hour)
	n.Config.Cluster.Token = "zzzzzz.0123456789abcdef"
	n.WriteConfig()
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), "has expired or is lost", "refuses token zzzzzz")

	n.Config.Cluster.Token = fakenode.Token
	n.WriteConfig()
	changes, err := booted.Up(t, n)
	n.Must(err)
	fakenode.Contains(t, changes, kube.CredentialFile, "restarted kubelet.service")
	if n.Has(join.PendingKey) || join.Name(n.Machine()) != fakenode.Name {
		t.Errorf("the node is %q, or its pending key is left", join.Name(n.Machine()))
	}
}

func TestTheCAMayBeGivenInPlaceOfItsHashButNotChanged(t *testing.T) {
	n := booted.New(t)
	joined := booted.Services(n).Journal.Member
	n.Config.Cluster.CAHash, n.Config.Cluster.CA = "", n.Cluster.CA()
	n.Must(join.Check(n.Machine(), joined, n.Config, fakenode.Name))
	n.Config.Cluster.CA = fakenode.NewVendor(t).Cluster.CA()
	fakenode.Contains(t, fmt.Sprint(join.Check(n.Machine(), joined, n.Config, fakenode.Name)), "with another CA")
}

func TestADeletedNodeHasItsKubeletRestarted(t *testing.T) {
	n := booted.New(t)
	n.Cluster.Node = nil
	if changes, err := booted.Up(t, n); err != nil || changes != "restarted kubelet.service" || n.Cluster.Node == nil {
		t.Errorf("got %q, %v", changes, err)
	}
}

func TestOnlyAWrongConfigIsTerminal(t *testing.T) {
	n := fakenode.NewVendor(t)
	for _, c := range []struct {
		cause error
		code  int
		says  string
	}{
		{x509.UnknownAuthorityError{}, exit.BadInput, "not signed by the configured CA"},
		{x509.CertificateInvalidError{Reason: x509.Expired}, exit.Failed, "not valid at this time"},
		{&net.DNSError{Name: "api.example", IsNotFound: true}, exit.Failed, "does not know api.example"},
		{syscall.ECONNREFUSED, exit.Failed, "check cluster.server and the network"},
	} {
		err := join.Unreachable(t.Context(), n.Machine(), n.Config.Cluster.Server, c.cause)
		if exit.Code(err) != c.code || !strings.Contains(err.Error(), c.says) {
			t.Errorf("want %q, got code %d: %v", c.says, exit.Code(err), err)
		}
	}
}
