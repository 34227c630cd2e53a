package api

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/util/validation"
)

// checker gathers the problems of one document.
type checker struct {
	doc      Document
	problems Problems
	// unread holds fields that failed to decode, so that each is reported once.
	unread map[string]bool
}

func (c *checker) add(field, cause, remedy string) {
	for at := field; at != ""; at = parentOf(at) {
		if c.unread[at] {
			return
		}
	}
	c.problems = append(c.problems, c.doc.Problem(field, cause, remedy))
}

// require reports a value that is missing or not ok, and returns ok.
func (c *checker) require(field, value string, ok bool, form string) bool {
	switch {
	case ok:
	case value == "":
		c.add(field, "is missing", "write "+form)
	default:
		c.add(field, fmt.Sprintf("%.80q is not valid", value), "write "+form)
	}
	return ok
}

func (c *checker) match(field, value string, pattern *regexp.Regexp, form string) bool {
	return c.require(field, value, pattern.MatchString(value), form)
}

func (c *checker) dnsLabel(field, value string) {
	c.require(field, value, validation.IsDNS1123Label(value) == nil, "up to 63 lower-case letters, digits and inner dashes")
}

func (c *checker) nodeName(field, value string) {
	c.require(field, value, validation.IsDNS1123Subdomain(value) == nil, "a lower-case DNS name")
}

var digestForm = regexp.MustCompile(`^[0-9a-f]{64}$`)

// digest returns the value in its canonical form.
func (c *checker) digest(field, value string) string {
	value = strings.TrimPrefix(strings.ToLower(value), "sha256:")
	c.match(field, value, digestForm, "the 64 hex digits that sha256sum prints")
	return value
}

// url checks an address without repeating it, since it may hold a password.
func (c *checker) url(field, value string, schemes ...string) {
	u, err := url.Parse(value)
	switch {
	case err != nil || u.Hostname() == "" || !slices.Contains(schemes, u.Scheme) || strings.ContainsAny(value, " \"\\"):
		c.add(field, "is missing or not a URL", "write "+strings.Join(schemes, "://HOST or ")+"://HOST")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		c.add(field, "holds credentials, a query or a fragment", "leave them out: others can read this URL")
	}
}

func oneOf[T ~string](c *checker, field string, value T, allowed ...T) bool {
	if slices.Contains(allowed, value) {
		return true
	}
	names := make([]string, len(allowed))
	for i, a := range allowed {
		names[i] = string(a)
	}
	cause := fmt.Sprintf("%.60q is not supported", value)
	if value == "" {
		cause = "is missing"
	}
	if meant := matchCase(value, allowed...); meant != value {
		cause, names = fmt.Sprintf("%q is in the wrong letter case", value), []string{string(meant)}
	}
	c.add(field, cause, "use "+orList(names))
	return false
}

// matchCase returns the word that value is in another letter case, or else value.
func matchCase[T ~string](value T, words ...T) T {
	for _, word := range words {
		if strings.EqualFold(string(value), string(word)) {
			return word
		}
	}
	return value
}

// unique reports repeats among the keys of a list's items.
func unique[T any](c *checker, field string, items []T, key func(T) string) {
	seen := map[string]bool{}
	for i, item := range items {
		k := key(item)
		if k != "" && seen[k] {
			c.add(index(field, i), fmt.Sprintf("%.80q is listed twice", k), "keep one")
		}
		seen[k] = true
	}
}

func asString[T ~string](value T) string { return string(value) }

func index(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

func orList(names []string) string {
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " or " + names[last]
	}
	return strings.Join(names, "")
}

// suggest names the known field nearest to a mistyped one, or all of a short list.
func suggest(name string, known []string) string {
	typed := strings.ToLower(name[:min(len(name), 64)])
	nearest, least := "", 0
	for _, k := range known {
		if d := levenshtein.ComputeDistance(typed, strings.ToLower(k)); nearest == "" || d < least {
			nearest, least = k, d
		}
	}
	switch {
	case least <= max(2, len(typed)/3):
		return fmt.Sprintf("did you mean %q?", nearest)
	case len(known) <= 16:
		return "use " + orList(known)
	}
	return fmt.Sprintf("the nearest known field is %q", nearest)
}
