package fakecloud

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"net"
	"net/http"
	"time"

	"github.com/smallstep/pkcs7"
)

// IssuerURL is where a Signer says that its CA is. Tests reach it only by naming their own server as the proxy.
const IssuerURL = "http://www.microsoft.com/pkiops/certs/Test%20Issuing%20CA.crt"

// PKI is a root and an intermediate CA. As a Handler it is a proxy that knows IssuerURL alone.
type PKI struct{ root, issuer *Signer }

// Signer is a certificate with its key.
type Signer struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// must is for what fails only if this package is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func base64Of(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

func issue(template *x509.Certificate, by *Signer) *Signer {
	s := &Signer{template, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	if by == nil {
		by = s
	}
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour),
		true
	s.certificate = must(x509.ParseCertificate(
		must(x509.CreateCertificate(rand.Reader, template, by.certificate, &s.key.PublicKey, by.key))))
	return s
}

// NewPKI makes one that no other trusts.
func NewPKI() *PKI {
	ca := func(name string) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign}
	}
	root := issue(ca("Test Root"), nil)
	return &PKI{root, issue(ca("Test Issuing CA"), root)}
}

// Root returns the root in PEM.
func (p *PKI) Root() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.root.certificate.Raw}))
}

// Signer issues one for a DNS name. Like Azure's, it sends no intermediate along.
func (p *PKI) Signer(name, issuerURL string) *Signer {
	return issue(&x509.Certificate{
		DNSNames: []string{name}, IssuingCertificateURL: []string{issuerURL}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, p.issuer)
}

// Serving returns a certificate for a server at an IP address, and under any names.
func (p *PKI) Serving(address string, names ...string) tls.Certificate {
	s := issue(&x509.Certificate{Subject: pkix.Name{CommonName: address}, IPAddresses: []net.IP{net.ParseIP(address)}, DNSNames: names},
		p.root)
	return tls.Certificate{Certificate: [][]byte{s.certificate.Raw}, PrivateKey: s.key}
}

func (p *PKI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.String() != IssuerURL {
		http.Error(w, "this proxy leads nowhere", http.StatusBadGateway)
		return
	}
	_, _ = w.Write(p.issuer.certificate.Raw) // the client reports a short answer
}

func (s *Signer) sign(content []byte) []byte {
	signed := must(pkcs7.NewSignedData(content))
	signed.SetDigestAlgorithm(pkcs7.OIDDigestAlgorithmSHA256)
	must(signed, signed.AddSigner(s.certificate, s.key, pkcs7.SignerInfoConfig{}))
	return must(signed.Finish())
}
