package signed

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func at(when time.Time, lifetime uint32) *packet.Config {
	return &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA, Time: func() time.Time { return when }, KeyLifetimeSecs: lifetime}
}

func export(t *testing.T, key *openpgp.Entity) (binary, armored []byte) {
	t.Helper()
	var plain, text bytes.Buffer
	w, err := armor.Encode(&text, openpgp.PublicKeyType, nil)
	must(t, err, key.Serialize(io.MultiWriter(&plain, w)), w.Close())
	return plain.Bytes(), append(text.Bytes(), '\n')
}

func TestOnlyASubkeyThatWasCurrentSigns(t *testing.T) {
	past := time.Now().Add(-48 * time.Hour)
	vendor, errVendor := openpgp.NewEntity("vendor", "", "", at(past, 0))
	stranger, errStranger := openpgp.NewEntity("stranger", "", "", at(past, 0))
	sign := func(key *openpgp.Entity, when time.Time) []byte {
		var signature bytes.Buffer
		must(t, openpgp.DetachSign(&signature, key, strings.NewReader("disk"), at(when, 0)))
		return signature.Bytes()
	}
	must(t, errVendor, errStranger, vendor.AddSigningSubkey(at(past, 3600)))
	_, beforeRotation := export(t, vendor)
	inItsTime := sign(vendor, past)
	// The library signs with no expired key, so a thief's signature is made by hand.
	first, late := vendor.Subkeys[1].PrivateKey, &bytes.Buffer{}
	forged := &packet.Signature{
		Version: 4, SigType: packet.SigTypeBinary, PubKeyAlgo: first.PubKeyAlgo, Hash: crypto.SHA256, CreationTime: time.Now(),
		IssuerKeyId: &first.KeyId,
	}
	digest := crypto.SHA256.New()
	digest.Write([]byte("disk"))
	must(t, forged.Sign(digest, first, nil), forged.Serialize(late))
	must(t, vendor.AddSigningSubkey(at(past.Add(time.Hour), 0)))
	current := sign(vendor, time.Now())
	binary, armored := export(t, vendor)
	_, strangers := export(t, stranger)
	must(t, vendor.RevokeSubkey(&vendor.Subkeys[1], packet.KeyCompromised, "", nil))
	_, revoked := export(t, vendor)

	for name, c := range map[string]struct {
		served, own, signature []byte
		want                   string
	}{
		"the served key":                  {served: armored, signature: current},
		"another served key":              {served: strangers, signature: sign(stranger, past), want: "does not hold the key"},
		"a subkey that has expired since": {served: armored, signature: inItsTime},
		"a subkey that had expired":       {served: armored, signature: late.Bytes(), want: "key expired"},
		"a subkey that is revoked":        {served: revoked, signature: inItsTime, want: "revoked"},

		"an outdated own key": {served: armored, own: beforeRotation, signature: current, want: "name its current key in archive.keyring"},
		"a binary own key":    {own: binary, signature: current},
		"joined keys":         {own: append(bytes.Clone(strangers), armored...), signature: current},

		"a key from Windows": {
			own: append([]byte("\ufeff"), bytes.ReplaceAll(armored, []byte("\n"), []byte("\r\n"))...), signature: current,
		},

		"a page, not a key":    {own: []byte("<html>"), signature: current, want: "holds no OpenPGP key"},
		"a signature of blank": {served: armored, want: "does not hold"},
	} {
		server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
			"key": {Data: c.served}, "latest": {Data: []byte("A_VERSION=9.9.9\r\nVERSION=1.2.3\r\n")},
			"1.2.3/disk": {Data: []byte("disk")}, "1.2.3/disk.sig": {Data: c.signature},
		}))
		p := &project.Project{Image: &api.Image{}, Blobs: fetch.Cache{Dir: t.TempDir(), Client: server.Client()}, Progress: io.Discard}
		if c.own != nil {
			p.Image.Archive.Keyring = filepath.Join(t.TempDir(), "key")
			must(t, os.WriteFile(p.Image.Archive.Keyring, c.own, 0o644))
		}
		disk, err := Resolve(t.Context(), p, project.Target{Recipe: distros.Recipe{Vendor: &distros.Vendor{
			Site: server.URL, Latest: "latest", LatestKey: "VERSION=", Disk: "{version}/disk", PackageList: "{version}/list",
			KeyURL: server.URL + "/key", Fingerprint: fmt.Sprintf("%X", vendor.PrimaryKey.Fingerprint),
		}}}, "", nil, io.Discard)
		server.Close()
		if c.want == "" && (err != nil ||
			*disk != api.VendorDisk{Version: "1.2.3", Path: "1.2.3/disk", SHA256: fetch.Sum([]byte("disk"))}) {
			t.Errorf("%s: got %+v, %v", name, disk, err)
		} else if c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: want %q, got %v", name, c.want, err)
		}
	}
}
