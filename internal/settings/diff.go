package settings

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
)

// Difference is one key that two configs set differently. A value that is not set is empty.
type Difference struct {
	Key  string `json:"key"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

func (d Difference) String() string {
	return fmt.Sprintf("%s: %s to %s", d.Key, cmp.Or(d.From, "not set"), cmp.Or(d.To, "not set"))
}

// Diff compares two configs of a pool. Either may be nil.
func Diff(from, to *api.PoolConfig) []Difference { return differences(poolKeys(from), poolKeys(to)) }

func poolKeys(pool *api.PoolConfig) map[string]string {
	if pool == nil {
		return nil
	}
	shown := *pool
	shown.Signature, shown.Containerd.Config, shown.TrustedCAs = "", "", nil
	text, _ := json.Marshal(shown) // it was decoded from JSON
	keys := jsonKeys(text)
	for key, value := range tomlKeys(pool.Containerd.Config) {
		keys["containerd.config."+key] = value
	}
	for _, bundle := range pool.TrustedCAs {
		certificates, _ := cert.ParseCertsPEM([]byte(bundle)) // the config was checked
		for _, c := range certificates {
			keys[fmt.Sprintf("trustedCAs.%.6x", sha256.Sum256(c.Raw))] = c.Subject.String()
		}
	}
	return keys
}

func differences(from, to map[string]string) (found []Difference) {
	for _, key := range slices.Sorted(maps.Keys(overlayMap(from, to))) {
		if from[key] != to[key] {
			found = append(found, Difference{key, from[key], to[key]})
		}
	}
	return found
}

// jsonKeys and tomlKeys map the dotted path of each value to its text. They take checked input, or none.
func jsonKeys(text []byte) map[string]string {
	var value any
	_ = utiljson.Unmarshal(text, &value)
	return flatten(map[string]string{}, "", value)
}

func tomlKeys(text string) map[string]string {
	var value map[string]any
	_ = toml.Unmarshal([]byte(text), &value)
	return flatten(map[string]string{}, "", value)
}

func flatten(keys map[string]string, path string, value any) map[string]string {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, inner := range value {
			flatten(keys, strings.TrimPrefix(path+"."+name, "."), inner)
		}
	default:
		text, _ := json.Marshal(value) // what has no JSON, such as NaN, counts as not set
		keys[path] = string(text)
	}
	return keys
}

// Clashes lists the keys that a file for containerd sets to another value than a rendered config does.
func Clashes(rendered, file string) (keys []string) {
	for _, d := range differences(tomlKeys(rendered), tomlKeys(file)) {
		if d.From != "" && d.To != "" && d.Key != "version" && d.Key != "imports" {
			keys = append(keys, d.Key)
		}
	}
	return keys
}
