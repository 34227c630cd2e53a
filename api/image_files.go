package api

import (
	"cmp"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// File is a file, a folder or a link to put in the image.
type File struct {
	// Path is where the node has it.
	Path string `json:"path"`
	// Content is a file's text.
	Content string `json:"content,omitempty"`
	// Source is a local file, or a folder to copy whole, relative to the spec.
	Source string `json:"source,omitempty"`
	// URL is where the build downloads the file. It needs `sha256`.
	URL string `json:"url,omitempty"`
	// SHA256 is the digest of the file at `url`.
	SHA256 string `json:"sha256,omitempty"`
	// Link is the target of a symbolic link.
	Link string `json:"link,omitempty"`
	// Folder makes an empty folder, or gives one that exists the `owner` and `mode` that you set.
	Folder bool `json:"folder,omitempty"`
	// Owner is `USER` or `USER:GROUP`, each by name or by number. It defaults to root.
	Owner string `json:"owner,omitempty"`
	// Mode is octal. It defaults to `0644`, and for a folder to `0755`. A program in a copied folder stays executable.
	Mode string `json:"mode,omitempty"`
}

var (
	modeForm  = regexp.MustCompile(`^0?[0-7]{3,4}$`)
	ownerForm = regexp.MustCompile(`^\w[\w.-]{0,31}(:\w[\w.-]{0,31})?$`)
)

const maxPath = 1024

// CheckPath says why an image cannot hold anything at a path.
func CheckPath(name string) error {
	if !path.IsAbs(name) || name != path.Clean(name) || name == "/" || strings.ContainsFunc(name, unicode.IsControl) {
		return errPathForm
	}
	if len(name) > maxPath || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > 255 }) {
		return errPathLength
	}
	return nil
}

var (
	errPathForm   = errors.New("is not a plain absolute path")
	errPathLength = errors.New("is too long")
)

func (f *File) check(c *checker, field string) {
	if err := CheckPath(f.Path); errors.Is(err, errPathLength) {
		c.add(field+".path", err.Error(), "keep it to 1024 bytes, and each name in it to 255")
	} else {
		c.require(field+".path", f.Path, err == nil, "an absolute path to a file, with no `..`, doubled slash or control character")
	}
	f.checkOneKind(c, field)
	if f.URL != "" {
		c.url(field+".url", f.URL, "https", "http")
		f.SHA256 = c.digest(field+".sha256", f.SHA256)
	} else if f.SHA256 != "" {
		c.add(field+".sha256", "has no effect without url", "remove it: the lock pins a source")
	}
	if f.Owner != "" {
		c.match(field+".owner", f.Owner, ownerForm, "USER or USER:GROUP")
	}
	if f.Link != "" {
		c.require(field+".link", f.Link, len(f.Link) <= maxPath && !strings.ContainsFunc(f.Link, unicode.IsControl), "a path")
		if f.Mode != "" || f.Owner != "" {
			c.add(field+".link", "has no mode or owner of its own", "set them on its target")
		}
		return
	}
	if f.Folder && f.Mode == "" {
		return
	}
	f.Mode = cmp.Or(strings.TrimPrefix(f.Mode, "0o"), "0644")
	c.match(field+".mode", f.Mode, modeForm, "an octal mode such as 0644")
}

func (f *File) checkOneKind(c *checker, field string) {
	var first string
	for _, kind := range []struct {
		name  string
		isSet bool
	}{{"content", f.Content != ""}, {"source", f.Source != ""}, {"url", f.URL != ""}, {"link", f.Link != ""}, {"folder", f.Folder}} {
		if kind.isSet && first != "" {
			c.add(field+"."+kind.name, "is set beside "+first, "keep one of the two")
		} else if kind.isSet {
			first = kind.name
		}
	}
}
