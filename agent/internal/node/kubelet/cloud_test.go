package kubelet

import (
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

func TestWithNoControllerAServingCertificateIsUsedUntilNoOneRenewsIt(t *testing.T) {
	m, left := &machine.Machine{Root: t.TempDir()}, &journal.Member{Proven: true, Left: true}
	if hasServingApprover(m, left, time.Now()) || !hasServingApprover(m, &journal.Member{Proven: true}, time.Now()) {
		t.Error("a node with no certificate yet should ask for one only while it has a controller")
	}
	forAYear, key, err := cert.GenerateSelfSignedCertKey("node", nil, nil)
	if err == nil {
		err = m.WriteFile(ServingFile, append(forAYear, key...), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	for days, want := range map[int]bool{0: true, 330: true, 350: false, 400: false} {
		if got := hasServingApprover(m, left, time.Now().AddDate(0, 0, days)); got != want {
			t.Errorf("after %d days it is %t", days, got)
		}
	}
}
