package publish

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// The tags that mark a resource as ours. Azure allows no slash in one.
const (
	DigestTag = "nodekiln-digest"
	ImageTag  = "nodekiln-image"
	BuildTag  = "nodekiln-build"
)

// maxTags leaves room for ours among the 50 that both clouds allow.
const maxTags = 45

// Tags returns ours with the user's, each given as KEY=VALUE. forbidden holds the characters that no key may.
func Tags(d *Disk, given []string, forbidden string) (map[string]string, error) {
	if len(given) > maxTags {
		return nil, exit.Refuse("there are over %d of --tag; give fewer", maxTags)
	}
	tags := map[string]string{DigestTag: d.Digest, ImageTag: d.Image.Name}
	if d.Image.Build != "" {
		tags[BuildTag] = d.Image.Build
	}
	for _, pair := range given {
		key, value, ok := strings.Cut(pair, "=")
		lower := strings.ToLower(key)
		switch {
		case !ok || key == "" || key != strings.TrimSpace(key) || utf8.RuneCountInString(key) > 128 || utf8.RuneCountInString(value) > 256,
			!utf8.ValidString(pair), strings.ContainsFunc(pair, unicode.IsControl):
			return nil, exit.Refuse("--tag %.80q is not valid; write KEY=VALUE, with up to 128 and 256 printable characters", pair)
		case strings.HasPrefix(lower, "nodekiln-") || strings.HasPrefix(lower, "aws:"):
			return nil, exit.Refuse("--tag %s is reserved; start it with something else than nodekiln- or aws:", key)
		case strings.ContainsAny(key, forbidden):
			return nil, exit.Refuse("--tag %s is not valid on this cloud; leave out %s", key, forbidden)
		case slices.ContainsFunc(slices.Collect(maps.Keys(tags)), func(other string) bool { return strings.EqualFold(other, key) }):
			return nil, exit.Refuse("--tag %s is given twice; keep one", key)
		}
		tags[key] = value
	}
	return tags, nil
}

// Plan is the result of a dry run.
type Plan struct {
	// Resources are made unless they are there.
	Resources   []Resource `json:"resources"`
	Permissions []string   `json:"permissions"`
}

// Resource is one thing in a cloud.
type Resource struct {
	Kind   string `json:"kind"`
	Where  string `json:"where"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

// Await polls a cloud until done says so or fails. Past the limit, its error is retry.ErrTimeout.
func Await(ctx context.Context, limit time.Duration, done func() (bool, error)) error {
	return retry.Poll(ctx, retry.RealClock, retry.Growing(250*time.Millisecond, 15*time.Second), limit, done)
}
