package userdata

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

var (
	keyTypes = []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSA, ssh.KeyAlgoSKED25519, ssh.KeyAlgoSKECDSA256,
	}
	privateKey = regexp.MustCompile(`BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File`)
	secondKey  = regexp.MustCompile(`(ssh|ecdsa)-\S+\s+AAAA`)
	// The parser takes any first word for an option, such as a host in known_hosts; sshd then skips the key.
	keyOption = regexp.MustCompile(
		`(?i)^([a-z-]+=".*"|restrict|cert-authority|(no-)?(pty|user-rc|(agent|port|x11)-forwarding|(touch|verify)-required))$`)
)

// readKeys returns each distinct key as one authorized_keys line. Its errors quote nothing from a file, which may be a secret.
func readKeys(paths []string) ([]string, error) {
	var keys []string
	seen := map[string]bool{}
	for _, path := range paths {
		in, err := readInput(path)
		if err != nil {
			return nil, err
		}
		if privateKey.MatchString(in.text) {
			return nil, in.refuse(errors.New(
				"holds a private key; give the public one, which is in the .pub file or printed by `ssh-keygen -y -f FILE`"))
		}
		found := false
		for i, line := range strings.Split(in.text, "\n") {
			line = strings.TrimSpace(line)
			if line == "" || line[0] == '#' {
				continue
			}
			key, err := parseKey(line)
			if err != nil {
				return nil, exit.Refuse("%s:%d: %w", path, i+1, err)
			}
			if !seen[key] {
				keys = append(keys, key)
			}
			seen[key], found = true, true
		}
		if !found {
			return nil, in.refuse(errors.New("holds only comments; add a public key"))
		}
	}
	return keys, nil
}

func parseKey(line string) (string, error) {
	key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case strings.Contains(line, "BEGIN ") && err != nil:
		return "", errors.New("is not in authorized_keys format; convert it with `ssh-keygen -i -f FILE`")
	case err != nil:
		return "", errors.New("is not an SSH public key; put each key on one line, as `ssh-ed25519 AAAA... comment`")
	case !slices.Contains(keyTypes, key.Type()):
		return "", fmt.Errorf("sshd takes no authorized key of type %s; use ed25519, ecdsa, rsa or an sk- key", key.Type())
	case secondKey.MatchString(comment) || strings.Contains(line, "\r"):
		return "", errors.New("holds more than one key or line; put each key on a line of its own")
	case slices.ContainsFunc(options, func(o string) bool { return !keyOption.MatchString(o) }):
		return "", errors.New("what stands before the key is no authorized_keys option; remove it")
	}
	comment = strings.Join(strings.FieldsFunc(comment, func(r rune) bool { return r == ' ' || !unicode.IsGraphic(r) }), " ")
	return strings.TrimSpace(strings.Join(options, ",") + " " + strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))) + " " + comment),
		nil
}
