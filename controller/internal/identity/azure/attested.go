package azure

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/smallstep/pkcs7"

	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

type attested struct {
	Nonce, VMID, SubscriptionID string

	TimeStamp struct{ CreatedOn string }
}

// issuerURL pins where a signer may say that its CA is: until the chain holds, that is the word of anyone.
var issuerURL = regexp.MustCompile(
	`^https?://(www\.microsoft\.com/pkiops/certs|caissuers\.microsoft\.com/pkiops/certs|cacerts\.digicert\.(com|cn))/[\w][\w%.-]{0,200}$`)

// issuers keeps the intermediate CAs of chains that held, by their URL. Azure sends none along, and rotates them.
type issuers struct{ known sync.Map }

// read returns a document that Azure signed just now, over this binding.
func (i *issuers) read(ctx context.Context, signed []byte, binding, domain string) (document attested, err error) {
	const remedy = "; let nodekiln-agent make the request"
	envelope, err := pkcs7.Parse(signed)
	if err != nil || envelope.GetOnlySigner() == nil || envelope.Verify() != nil || json.Unmarshal(envelope.Content, &document) != nil {
		return document, identity.Refuse("the attested document or its signature is damaged" + remedy)
	}
	signer := envelope.GetOnlySigner()
	made, err := time.Parse("01/02/06 15:04:05 -0700", document.TimeStamp.CreatedOn)
	switch {
	case !slices.ContainsFunc(signer.DNSNames, func(name string) bool { return strings.HasSuffix("."+name, "."+domain) }):
		return document, identity.Refuse(
			"the attested document is not signed by %s; on another of Azure's clouds, set the controller's AZURE_ENVIRONMENT", domain)
	case document.Nonce != proof.Nonce(binding):
		return document, identity.Refuse("the proof was not signed for this key and cluster" + remedy)
	case err != nil || document.VMID == "":
		return document, identity.Refuse("the attested document has no date or no vmId" + remedy)
	}
	if err := identity.CheckAge(made); err != nil {
		return document, err
	}
	return document, i.verify(ctx, signer, envelope.Certificates)
}

func (i *issuers) verify(ctx context.Context, signer *x509.Certificate, sent []*x509.Certificate) error {
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, ca := range sent {
		options.Intermediates.AddCert(ca)
	}
	fetched := map[string]*x509.Certificate{}
	for last, hops := signer, 0; ; hops++ {
		_, broken := signer.Verify(options)
		if broken == nil {
			for url, ca := range fetched {
				i.known.Store(url, ca)
			}
			return nil
		}
		next := slices.IndexFunc(last.IssuingCertificateURL, issuerURL.MatchString)
		// Microsoft's newer roots are cross-signed, which makes two steps to one that is known.
		if next < 0 || hops == 3 {
			// A machine asks again, since the fault may be in the controller's roots.
			return identity.AskAgain("the attested document's signer has no chain to a public root: %.200s; "+
				"if this is a real Azure machine, upgrade the controller", broken)
		}
		url := last.IssuingCertificateURL[next]
		ca, err := i.get(ctx, url)
		if err != nil {
			return fmt.Errorf("fetching the CA %s: %w", url, err)
		}
		options.Intermediates.AddCert(ca)
		last, fetched[url] = ca, ca
	}
}

func (i *issuers) get(ctx context.Context, url string) (*x509.Certificate, error) {
	if known, _ := i.known.Load(url); known != nil {
		return known.(*x509.Certificate), nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := identity.Client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	der, err := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
