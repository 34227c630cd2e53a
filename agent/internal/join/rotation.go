package join

import (
	"crypto/x509"
	"slices"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// FromFirstCA reports whether a certificate in PEM leads to the first CA of the node's bundle. In a rotation, that is the new one.
// It is true wherever there is only one CA, or nothing to judge.
func FromFirstCA(m *machine.Machine, certificate []byte) bool {
	bundle, _ := m.ReadFile(kube.CAFile) // other checks name a file that cannot be read
	cas, _ := cert.ParseCertsPEM(bundle)
	chain, _ := cert.ParseCertsPEM(certificate)
	if len(cas) < 2 || len(chain) == 0 {
		return true
	}
	options := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: m.Clock.Now(),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	options.Roots.AddCert(cas[0])
	for _, other := range slices.Concat(cas[1:], chain[1:]) {
		options.Intermediates.AddCert(other)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}
