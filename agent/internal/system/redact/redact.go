// Package redact takes the secrets out of a NodeConfig, and out of any text that may repeat them.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const hidden = "[secret]"

// shapes find a secret that the config does not know of. What their first group matches is kept.
var shapes = []*regexp.Regexp{
	regexp.MustCompile(`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`),
	regexp.MustCompile(`(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|$)`),
	regexp.MustCompile(`(://)[^/\s"]*@`),
	regexp.MustCompile(`(k8s-aws-v1\.)[\w-]+`),
	regexp.MustCompile(`()\beyJ[\w-]+\.[\w-]+\.[\w-]+`),
	regexp.MustCompile(`(?i)((?:password|passwd|secret|token|signature|credential|authorization|\bauth|[?&]sig)` +
		`\\*"?(?:=|:\s?)\\*"?(?:bearer |basic )?)[^\s"\\&,]+`),
}

// Secrets holds the texts of a config that no file may repeat. containerd logs its whole config as it starts.
type Secrets map[string]bool

// Config returns a file's NodeConfig without its secrets, or nothing if it holds none that can be read.
// Even one that is not valid tells which texts to hide.
func Config(path string) (text []byte, found Secrets, err error) {
	docs, _ := spec.Read(path)
	found = Secrets{}
	for _, doc := range docs {
		if config, ok := doc.Object.(*api.NodeConfig); ok {
			if text, err = spec.Encode(found.takeFrom(*config)); err != nil {
				return nil, nil, fmt.Errorf("encoding the NodeConfig: %w", err)
			}
			text = []byte(found.Hide(string(text)))
		}
	}
	return text, found, nil
}

// takeFrom returns the config without them.
func (s Secrets) takeFrom(config api.NodeConfig) *api.NodeConfig {
	_, secret, _ := strings.Cut(config.Cluster.Token, ".")
	s[cmp.Or(secret, config.Cluster.Token)] = true
	if config.Proxy != nil {
		config.Proxy = new(*config.Proxy)
		for _, address := range []*string{&config.Proxy.HTTP, &config.Proxy.HTTPS} {
			if u, err := url.Parse(*address); err != nil || u.Host == "" && *address != "" {
				s[*address] = true
			} else if password, ok := u.User.Password(); ok {
				s[password], s[base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password))] = true, true
			}
		}
	}
	if config.Mirror != nil {
		s[config.Mirror.Password], s[base64.StdEncoding.EncodeToString([]byte(config.Mirror.Username+":"+config.Mirror.Password))] = true,
			true
	}
	var headers map[string][]string
	if json.Unmarshal(config.Kubelet["staticPodURLHeader"], &headers) == nil {
		for _, value := range slices.Concat(slices.Collect(maps.Values(headers))...) {
			s[value] = true
		}
	}
	config.Kubelet = maps.Clone(config.Kubelet)
	delete(config.Kubelet, "staticPodURLHeader")
	var table map[string]any // TOML, of any shape
	if toml.Unmarshal([]byte(config.Containerd.Config), &table) == nil {
		s.takeValues(table, false)
	}
	if config.Containerd.Config != "" {
		config.Containerd.Config = "# left out"
	}
	return &config
}

var sensitiveKey = regexp.MustCompile(`(?i)^auths?$|headers?$|password|secret|token|env$`)

func (s Secrets) takeValues(value any, sensitive bool) {
	switch value := value.(type) {
	case string:
		s[value] = s[value] || sensitive
	case []any:
		for _, item := range value {
			s.takeValues(item, sensitive)
		}
	case map[string]any:
		for key, item := range value {
			s.takeValues(item, sensitive || sensitiveKey.MatchString(key))
		}
	}
}

// Hide returns text with each secret hidden, also as a log would quote it.
func (s Secrets) Hide(text string) string {
	for _, secret := range slices.SortedFunc(maps.Keys(s), func(a, b string) int { return len(b) - len(a) }) {
		if secret == "" || !s[secret] {
			continue
		}
		inJSON, _ := json.Marshal(secret) // it is a string
		for _, form := range []string{secret, string(inJSON[1 : len(inJSON)-1])} {
			quoted := strconv.Quote(form)
			text = strings.ReplaceAll(strings.ReplaceAll(text, quoted[1:len(quoted)-1], hidden), form, hidden)
		}
	}
	for _, shape := range shapes {
		text = shape.ReplaceAllString(text, "${1}"+hidden)
	}
	return text
}

// Of returns the secrets of a config.
func Of(config *api.NodeConfig) Secrets {
	found := Secrets{}
	found.takeFrom(*config)
	return found
}
