package leftover

import (
	"bytes"
	"crypto/x509"
	"io/fs"
	"math"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A random secret is of this many bytes, with all else that its file holds.
const minSecret, maxSecret = 12, 4 << 10

// describeSecret says what a file's content would give away, or nothing.
func describeSecret(content []byte, mode fs.FileMode) string {
	private := mode&0o004 == 0
	switch {
	case isPrivateKey(content):
		return "a private key"
	case len(content) > maxSecret:
		return ""
	case utf8.Valid(content) && holdsRandomText(string(content), private):
		return "a random secret or id"
	case !utf8.Valid(content) && isRandom(content, private):
		return "a random secret"
	}
	return ""
}

// armoredKey needs a body too, since programs and manuals quote the first line.
var armoredKey = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\r?\n(?:[\w-]+: .*\n|\r?\n)*[A-Za-z0-9+/]{40}`)

func isPrivateKey(content []byte) bool {
	if bytes.Contains(content, []byte("PRIVATE KEY")) {
		return armoredKey.Match(content)
	}
	const sequence = 0x30
	if len(content) == 0 || content[0] != sequence {
		return false
	}
	_, errPKCS8 := x509.ParsePKCS8PrivateKey(content)
	_, errRSA := x509.ParsePKCS1PrivateKey(content)
	_, errEC := x509.ParseECPrivateKey(content)
	return errPKCS8 == nil || errRSA == nil || errEC == nil
}

// compressed holds how gzip, zstd and xz begin. What follows looks random.
var compressed = []string{"\x1f\x8b\x08", "\x28\xb5\x2f\xfd", "\xfd7zXZ"}

// isRandom takes a file that anyone may read only if it has the size of a key, since public keys look random too.
func isRandom(content []byte, private bool) bool {
	if !private && bits.OnesCount(uint(len(content))) != 1 ||
		slices.ContainsFunc(compressed, func(magic string) bool { return bytes.HasPrefix(content, []byte(magic)) }) {
		return false
	}
	var counts [256]int
	distinct := 0
	for _, b := range content {
		counts[b]++
		if counts[b] == 1 {
			distinct++
		}
	}
	expected := 256 * (1 - math.Exp(-float64(len(content))/256))
	return float64(distinct) >= 0.75*expected && slices.Max(counts[:]) <= 4+len(content)/32
}

const word = `["']?([A-Za-z0-9+/_-]{12,}={0,2})["']?[;,]?$`

var (
	// lastWord ends the only line of a file, such as an iSCSI name or a cookie.
	lastWord = regexp.MustCompile(`(?:^|[:= ])` + word)
	// namedWord is the value of a setting whose name says what it is.
	namedWord = regexp.MustCompile(`(?i)(?:secret|passw(?:or)?d|key|token|cookie|salt|psk|` +
		`(?:node|host|machine|instance|server|system)[_-]?(?:uu)?id)["']?\s*[:= ]\s*` + word)

	base64Line = regexp.MustCompile(`^[A-Za-z0-9+/]+={0,2}$`)
	uuidWord   = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	hexWord    = regexp.MustCompile(`^[0-9a-f]+$|^[0-9A-F]+$`)
)

func holdsRandomText(text string, private bool) bool {
	var lines []string
	for line := range strings.Lines(text) {
		// UUID= names a file system, which is the same on every node.
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' && !strings.Contains(line, "UUID=") {
			lines = append(lines, line)
		}
	}
	// One long key is often wrapped.
	if len(lines) > 1 && len(lines[0]) >= 60 &&
		!slices.ContainsFunc(lines, func(line string) bool { return !base64Line.MatchString(line) }) {
		lines = []string{strings.Join(lines, "")}
	}
	form := namedWord
	if len(lines) == 1 {
		form = lastWord
	}
	return slices.ContainsFunc(lines, func(line string) bool {
		found := form.FindStringSubmatch(line)
		return found != nil && isRandomWord(found[1], private)
	})
}

func isRandomWord(word string, private bool) bool {
	distinct := len(slices.Compact(slices.Sorted(slices.Values([]byte(word)))))
	switch {
	case uuidWord.MatchString(word):
		return distinct > 6
	case hexWord.MatchString(word):
		return distinct > 4 && strings.ContainsFunc(word, unicode.IsLetter)
	case len(word) < 16:
		return false
	case private && base64Line.MatchString(word) && !strings.Contains(word, "/"):
		return distinct >= 9
	}
	// Names and paths keep to one kind of character for long, but for a capital at the start of each part.
	changes := 0
	for i := 1; i < len(word); i++ {
		before, now := rune(word[i-1]), rune(word[i])
		if unicode.IsLower(before) && unicode.IsUpper(now) || unicode.IsLetter(before) && unicode.IsDigit(now) ||
			unicode.IsDigit(before) && unicode.IsLetter(now) {
			changes++
		}
	}
	return 4*changes >= len(word)
}
