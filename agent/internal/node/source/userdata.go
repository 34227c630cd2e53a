package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/aws"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/node/source/nodeadm"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// dropInDir holds files that nodeadm lays over the user data.
const dropInDir = "/etc/eks/nodeadm.d"

// Refresh reads the user data of a machine that joins EKS. After an error, Load still returns what it did.
func Refresh(ctx context.Context, m *machine.Machine, configPath string, hasJoined bool) error {
	own, _, err := spec.LoadNodeConfig(configPath)
	if err != nil || own.Cluster.Method() != api.JoinByEKS {
		return nil //nolint:nilerr // Load reports it
	}
	service := metadata.New(m, own)
	if hasJoined {
		service = metadata.Briefly(m, own)
	}
	userData, err := aws.UserData(ctx, service)
	if err != nil && hasJoined && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	} else if err != nil {
		return fmt.Errorf("%w; check that the metadata service is on", err)
	}
	base, err := translate(m, userData)
	if err != nil {
		return exit.With(exit.BadInput, err)
	} else if base == nil {
		return m.Remove(baseFile)
	}
	text, err := spec.Encode(base)
	if err != nil {
		return fmt.Errorf("encoding the user data's NodeConfig: %w", err)
	}
	return m.WriteFile(baseFile, text, 0o600)
}

// translate returns nil if nothing is meant for nodeadm.
func translate(m *machine.Machine, userData []byte) (*api.NodeConfig, error) {
	var input nodeadm.Input
	documents, err := nodeadm.Documents(userData)
	if err == nil {
		err = input.Add(documents)
	}
	if err = cmp.Or(err, addDropIns(m, &input)); err != nil {
		return nil, err
	}
	if input.IsEmpty() && input.Own != nil {
		return nil, errors.New("the user data's parts for nodeadm hold no NodeConfig of node.eks.aws; add one, or use `nodekiln userdata`")
	} else if input.IsEmpty() {
		return nil, nil
	}
	base, err := input.NodeConfig()
	for _, text := range input.Own {
		if err == nil {
			base, err = overlayText(base, text)
		}
	}
	return base, err
}

func addDropIns(m *machine.Machine, input *nodeadm.Input) error {
	entries, _ := os.ReadDir(m.Path(dropInDir)) // most machines have none
	for _, entry := range entries {
		if !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(entry.Name())) {
			continue
		}
		file := path.Join(dropInDir, entry.Name())
		content, errRead := m.ReadFile(file)
		documents, errSplit := nodeadm.File(content)
		if err := cmp.Or(errRead, errSplit, input.Add(documents)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// overlayText takes a NodeConfig of ours from beside nodeadm's, where it need not say that it takes its cluster from that.
func overlayText(base *api.NodeConfig, text []byte) (*api.NodeConfig, error) {
	documents, err := api.Parse("the user data's NodeConfig", bytes.NewReader(text))
	if problems, isFaulty := errors.AsType[api.Problems](err); isFaulty && len(documents) == 1 && !documents[0].Has("cluster") {
		err = nil
		if problems = slices.DeleteFunc(problems, isOfCluster); len(problems) > 0 {
			err = problems
		}
	}
	if err != nil {
		return nil, err
	}
	own, document, err := spec.Pick[*api.NodeConfig](documents)
	if err != nil {
		return nil, err
	}
	return overlay(base, own, document)
}

func isOfCluster(p api.Problem) bool { return strings.HasPrefix(p.Field, "cluster.") }

// isForNodeadm is also true of user data that is meant for it and damaged, of which Refresh then tells.
func isForNodeadm(ctx context.Context, m *machine.Machine) (bool, error) {
	userData, err := aws.UserData(ctx, metadata.New(m, &api.NodeConfig{}))
	if metadata.HasStatus(err, http.StatusForbidden) {
		return false, nil // the service is off
	} else if err != nil {
		return false, err
	}
	documents, err := nodeadm.Documents(userData)
	return err != nil || documents != nil, nil //nolint:nilerr // damaged user data is for Refresh to report
}
