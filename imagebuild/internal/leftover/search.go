package leftover

import (
	"crypto/md5"
	"encoding/hex"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// maxSearched is several times the size of the largest private key.
const maxSearched = 64 << 10

// Search finds keys and random secrets by their content, wherever a package's script has put them.
// A file is known to be a package's or the Image's by its digest, so a copy in the initramfs is too.
type Search struct {
	allowed []string
	// harmless holds the digests of the packages' files, the node layer's and the allowed ones.
	harmless map[string]bool
	suspects []suspect
}

type suspect struct {
	Leftover

	md5, sha256 string
}

// NewSearch takes the node layer as a manifest lists it, and the Image's allowShared.
func NewSearch(layer map[string]string, allowed []string) *Search {
	s := &Search{allowed: allowed, harmless: map[string]bool{}}
	for _, description := range layer {
		s.harmless[strings.TrimPrefix(description, "sha256:")] = true
	}
	return s
}

// Inside names a file of an initramfs.
func Inside(initramfs, name string) string { return initramfs + ":" + path.Join("/", name) }

const dpkgInfo = "/var/lib/dpkg/info"

// ListsDigests reports whether a file is one in which dpkg notes what packages brought.
func ListsDigests(name string) bool {
	return name == "/var/lib/dpkg/status" || path.Dir(name) == dpkgInfo && path.Ext(name) == ".md5sums"
}

// Wants reports whether See needs a file.
func (s *Search) Wants(name string, size int64) bool {
	// Bytecode repeats a package's source. A seed in an initramfs only adds to the kernel's own entropy.
	derived := path.Ext(name) == ".pyc" || strings.HasSuffix(name, ":/.random-seed")
	// dpkg keeps each package's own scripts here as they were shipped, and lists no digest for them.
	shipped := path.Dir(name) == dpkgInfo
	// A container image is the same on every node, unpacked or not.
	shipped = shipped || strings.HasPrefix(name, store.UnpackedDir+"/")
	return ListsDigests(name) || size >= minSecret && size <= maxSearched && !derived && !shipped
}

var md5Line = regexp.MustCompile(`^ /.* ([0-9a-f]{32})\b`)

// Add takes one file, in any order.
func (s *Search) Add(name string, mode fs.FileMode, content []byte) {
	if ListsDigests(name) {
		for line := range strings.Lines(string(content)) {
			if digest, _, found := strings.Cut(line, "  "); found && len(digest) == 2*md5.Size {
				s.harmless[digest] = true
			} else if conffile := md5Line.FindStringSubmatch(line); conffile != nil {
				s.harmless[conffile[1]] = true
			}
		}
		return
	}
	what := describeSecret(content, mode)
	if what == "" {
		return
	}
	sum := md5.Sum(content)
	found := suspect{Leftover{Kind: Secret, Path: name, What: what}, hex.EncodeToString(sum[:]), fetch.Sum(content)}
	if s.allows(name) {
		s.harmless[found.sha256] = true
	}
	s.suspects = append(s.suspects, found)
}

func (s *Search) allows(name string) bool {
	_, inner, _ := strings.Cut(name, ":")
	return slices.ContainsFunc(s.allowed, func(pattern string) bool {
		whole, _ := path.Match(pattern, name) // the Image was validated
		inside, _ := path.Match(pattern, inner)
		return pattern == name || whole || inside
	})
}

// Found returns what is left, once every file has been seen.
func (s *Search) Found() (found []Leftover) {
	for _, one := range s.suspects {
		if !s.harmless[one.md5] && !s.harmless[one.sha256] {
			found = append(found, one.Leftover)
		}
	}
	slices.SortFunc(found, func(a, b Leftover) int { return strings.Compare(a.Path, b.Path) })
	return found
}
