package apt

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// pinFile describes a package that the Image names by its path.
func pinFile(ctx context.Context, file string) (api.Package, error) {
	file, err := filepath.Abs(file) // so that no name reads as an option
	if err != nil {
		return api.Package{}, err
	}
	control, errControl := tool.Output(tool.Command(ctx, "dpkg-deb", "--field", file))
	digest, errDigest := fetch.Digest(file)
	found := deb.Stanzas(control)
	if err := cmp.Or(errControl, errDigest); err != nil || len(found) == 0 {
		return api.Package{}, exit.Refuse("%s is no package: %w; name a whole .deb", file, err)
	}
	pin := api.Package{Name: found[0].Name(), Version: found[0].Version(), Archive: api.LocalArchive, SHA256: digest}
	pin.Path = fmt.Sprintf("%s_%s_%s.deb", pin.Name, pin.Version, found[0].Field("Architecture"))
	return pin, nil
}

// getFile copies such a package to the cache.
func (m Mirrors) getFile(p api.Package, blobs fetch.Cache) (string, error) {
	if blob, cached := blobs.Lookup(p.SHA256); cached {
		return blob, nil
	}
	for _, name := range m.files {
		if digest, err := fetch.Digest(name); err == nil && digest == p.SHA256 {
			return putFile(name, digest, blobs)
		}
	}
	return "", fmt.Errorf("no file among the Image's packages is the locked %s", p.Name)
}

func putFile(name, digest string, blobs fetch.Cache) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return blobs.Put(file, digest)
}
