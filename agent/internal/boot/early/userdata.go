package early

import (
	"bytes"
	"errors"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/node/source/nodeadm"
	"github.com/nodekiln/nodekiln/internal/spec"
)

var errMoreUserData = errors.New("the user data holds more than a NodeConfig and SSH keys")

// configIn returns the NodeConfig of user data as `nodekiln userdata` prints it. It returns nil if all of it is for nodeadm.
func configIn(userData []byte) ([]byte, error) {
	if nodeadm.IsAlone(userData) {
		return nil, nil
	}
	var config struct {
		Files []struct {
			Path        string `json:"path"`
			Permissions string `json:"permissions"`
			Content     string `json:"content"`
		} `json:"write_files"`
		Keys []string `json:"ssh_authorized_keys"`
	}
	first, _, _ := bytes.Cut(userData, []byte("\n"))
	if string(bytes.TrimSpace(first)) != "#cloud-config" || yaml.UnmarshalStrict(userData, &config) != nil || len(config.Files) != 1 {
		return nil, errMoreUserData
	}
	file := config.Files[0]
	if file.Path != spec.NodeConfigPath || file.Permissions != "0600" || file.Content == "" {
		return nil, errMoreUserData
	}
	return []byte(file.Content), nil
}
