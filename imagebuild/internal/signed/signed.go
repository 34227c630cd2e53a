// Package signed pins and fetches the disk that a distro's vendor has signed.
package signed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror/fill"
)

// site is where one architecture's releases are.
type site struct {
	*distros.Vendor

	project *project.Project
	url     string
}

func siteOf(p *project.Project, target project.Target) site {
	return site{target.Recipe.Vendor, p, cmp.Or(p.Archive(target.Arch).URL, target.Recipe.Vendor.Site) + "/"}
}

func inVersion(path, version string) string { return strings.ReplaceAll(path, "{version}", version) }

// Resolve pins a version or, with none, the one that the release names or leads to.
// It downloads what known does not have in the cache, and checks each signature.
func Resolve(
	ctx context.Context, p *project.Project, target project.Target, version string, known *api.VendorDisk, progress io.Writer,
) (*api.VendorDisk, error) {
	s := siteOf(p, target)
	keys, err := s.keys(ctx)
	if err != nil {
		return nil, err
	}
	version = cmp.Or(s.Version, version)
	if version == "" {
		if version, err = s.latest(ctx); err != nil {
			return nil, err
		}
	}
	if known == nil || known.Version != version {
		known = &api.VendorDisk{}
	}
	disk := &api.VendorDisk{Version: version, Path: inVersion(s.Disk, version)}
	if disk.SHA256, err = s.pin(ctx, keys, disk.Path, known.SHA256, progress); err != nil {
		return nil, err
	}
	// A mirror may carry only the disks.
	disk.PackageList, err = s.pin(ctx, keys, inVersion(s.PackageList, version), known.PackageList, progress)
	if status, ok := errors.AsType[*fetch.StatusError](err); ok &&
		(status.Code == http.StatusNotFound || status.Code == http.StatusForbidden) {
		fmt.Fprintf(p.Progress, "warning: the site has no signed %s, so the SBOM will not list the packages of %s\n",
			filepath.Base(s.PackageList), target)
		return disk, nil
	}
	return disk, err
}

func (s site) latest(ctx context.Context) (string, error) {
	text, err := s.getSmallFile(ctx, s.url+s.Latest)
	if err != nil {
		return "", fmt.Errorf("%w; check `archive` and the network, or name a version in `release`", err)
	}
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(s.LatestKey) + `"?(\d+\.\d+\.\d+)"?\r?$`).FindSubmatch(text)
	if found == nil {
		return "", fmt.Errorf("%s names no version; check `archive`, or name a version in `release`", s.url+s.Latest)
	}
	return string(found[1]), nil
}

func (s site) getSmallFile(ctx context.Context, url string) (content []byte, err error) {
	err = fetch.Download(ctx, s.project.Blobs.Client, url, func(body io.Reader) (err error) {
		content, err = io.ReadAll(io.LimitReader(body, 1<<20))
		return err
	})
	return content, err
}

// keys trusts a downloaded key only by its fingerprint, which stays while its subkeys rotate.
func (s site) keys(ctx context.Context) (openpgp.EntityList, error) {
	own, err := s.project.Keyring()
	if err != nil {
		return nil, err
	} else if own != nil {
		return openpgp.ReadKeyRing(bytes.NewReader(own))
	}
	text, err := s.getSmallFile(ctx, s.KeyURL)
	if err != nil {
		return nil, fmt.Errorf("%w; check the network, or save the vendor's key and name it in archive.keyring", err)
	}
	served, _ := openpgp.ReadArmoredKeyRing(bytes.NewReader(text)) // what cannot be read is not that key
	for _, entity := range served {
		if fmt.Sprintf("%X", entity.PrimaryKey.Fingerprint) == s.Fingerprint {
			return openpgp.EntityList{entity}, nil
		}
	}
	return nil, fmt.Errorf("%s does not hold the key %s; if the vendor has replaced it, check the new one and name it in archive.keyring",
		s.KeyURL, s.Fingerprint)
}

// pin returns the digest of a file that one of the keys has signed.
func (s site) pin(ctx context.Context, keys openpgp.EntityList, path, digest string, progress io.Writer) (string, error) {
	const remedy = "check `release`, `archive` and the network"
	signature, err := s.getSmallFile(ctx, s.url+path+".sig")
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, remedy)
	}
	blob, err := s.project.Blobs.Get(ctx, s.url+path, digest, progress)
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, remedy)
	}
	file, err := os.Open(blob)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := checkSignature(keys, file, signature); err != nil {
		return "", fmt.Errorf("the signature of %s does not hold: %w; "+
			"distrust that server or, if the vendor has a new subkey, name its current key in archive.keyring", s.url+path, err)
	}
	return filepath.Base(blob), nil
}

// checkSignature takes the word of a subkey that has expired since it signed. The vendor does not sign its old releases again.
func checkSignature(keys openpgp.EntityList, signed io.Reader, signature []byte) error {
	made, _, err := openpgp.VerifyDetachedSignature(keys, signed, bytes.NewReader(signature), nil)
	// The library looks at expiry only once the signature itself holds, and no key is revoked.
	if !errors.Is(err, pgperrors.ErrKeyExpired) || made == nil || made.IssuerKeyId == nil || made.SigExpired(time.Now()) {
		return err
	}
	for _, key := range keys.KeysByIdUsage(*made.IssuerKeyId, packet.KeyFlagSign) {
		primary, _ := key.Entity.PrimarySelfSignature()
		if !key.Revoked(time.Now()) && !key.Entity.PrimaryKey.KeyExpired(primary, time.Now()) &&
			!key.PublicKey.KeyExpired(key.SelfSignature, made.CreationTime) {
			return nil
		}
	}
	return err
}

// get returns the cached path of a file that a lock pins.
func (s site) get(ctx context.Context, path, digest string, progress io.Writer) (string, error) {
	blob, err := s.project.Blobs.Get(ctx, s.url+path, digest, progress)
	if err != nil {
		return "", fmt.Errorf("%w; check `archive` and the network or, for another version, run `nodekiln lock --update %s`", err,
			s.project.Image.Distro)
	}
	return blob, nil
}

// PackageList returns the vendor's list of packages, or nothing if none is pinned.
func PackageList(ctx context.Context, p *project.Project, target project.Target, disk *api.VendorDisk) ([]byte, error) {
	if disk == nil || disk.PackageList == "" {
		return nil, nil
	}
	s := siteOf(p, target)
	blob, err := s.get(ctx, inVersion(s.PackageList, disk.Version), disk.PackageList, io.Discard)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(blob)
}

// Files lists a vendor's disk and its list of packages, for a mirror.
func Files(p *project.Project, target project.Target, disk *api.VendorDisk) []fill.File {
	s := siteOf(p, target)
	files := []fill.File{fill.FromURL(s.url+disk.Path, disk.SHA256, p.Blobs)}
	if disk.PackageList != "" {
		files = append(files, fill.FromURL(s.url+inVersion(s.PackageList, disk.Version), disk.PackageList, p.Blobs))
	}
	return files
}
