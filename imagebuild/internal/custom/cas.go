package custom

import (
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/units/filetree"
)

const (
	certDir = "/etc/ssl/certs/"
	bundle  = certDir + "ca-certificates.crt"
	// localCerts is where update-ca-certificates finds them again, at each update of its package.
	localCerts = "/usr/local/share/ca-certificates/"
)

// addCAs writes what update-ca-certificates would, so that a new CA needs no new base.
func (s *system) addCAs() error {
	if len(s.project.Image.TrustedCAs) == 0 {
		return nil
	}
	certificates, err := cert.ParseCertsPEM([]byte(strings.Join(s.project.Image.TrustedCAs, "\n")))
	if err != nil {
		return err
	}
	var all []byte
	for _, certificate := range certificates {
		text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
		name := "nodekiln-" + fetch.Sum(certificate.Raw)[:16]
		if s.root == nil {
			s.add(filetree.File(certDir+name+".pem", string(text))) // Flatcar's /usr cannot be written
		} else {
			s.add(filetree.File(localCerts+name+".crt", string(text)), filetree.Link(certDir+name+".pem", localCerts+name+".crt"))
		}
		hash, err := subjectHash(certificate)
		if err != nil {
			return err
		}
		free := 0
		for s.target(fmt.Sprint(certDir, hash, ".", free)) != "" {
			free++
		}
		s.add(filetree.Link(fmt.Sprint(certDir, hash, ".", free), name+".pem"))
		all = append(all, text...)
	}
	if s.root == nil {
		return nil
	}
	others, err := s.read(bundle)
	s.add(filetree.File(bundle, string(others)+string(all)))
	return err
}

// attributeSET has the suffix by which package asn1 knows a SET.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value string `asn1:"utf8"`
}

// subjectHash is the name under which OpenSSL looks for an issuer: a digest of the subject in lower case, with single spaces.
func subjectHash(certificate *x509.Certificate) (string, error) {
	var subject []attributeSET
	if _, err := asn1.Unmarshal(certificate.RawSubject, &subject); err != nil {
		return "", fmt.Errorf("reading the name of %s: %w", certificate.Subject, err)
	}
	digest := sha1.New()
	for _, set := range subject {
		for i := range set {
			words := strings.FieldsFunc(set[i].Value, func(r rune) bool { return r <= unicode.MaxASCII && unicode.IsSpace(r) })
			set[i].Value = capitals.ReplaceAllStringFunc(strings.Join(words, " "), strings.ToLower)
		}
		encoded, err := asn1.Marshal(set)
		if err != nil {
			return "", fmt.Errorf("encoding the name of %s: %w", certificate.Subject, err)
		}
		digest.Write(encoded)
	}
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(digest.Sum(nil))), nil
}

// OpenSSL lowers no other letters.
var capitals = regexp.MustCompile(`[A-Z]+`)
