package userdata

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/stock"
)

// Stock is what turns a vendor's unmodified image into a node at its first boot.
type Stock struct {
	Format      string         // the one that the image's distro reads: "cloud-init" or "ignition"
	Platforms   []api.Platform // the Image's
	AgentURL    string         // http or https, validated, {arch} replaced
	AgentSHA256 string
	Plan        []byte            // any UTF-8 JSON, for /etc/nodekiln/stock.json
	Links       map[string]string // path to target; only Ignition makes them, as the agent does too
}

const (
	planPath    = "/etc/nodekiln/stock.json"
	fetcherPath = "/etc/nodekiln/fetch-agent.py"
	agentPath   = "/opt/nodekiln/bootstrap-agent"
	installName = stock.InstallUnit
	unitFolder  = "/etc/systemd/system/"
	installPath = unitFolder + installName
)

// installUnit runs the agent, through launcher if there is one. Type=exec, and no ExecStartPre,
// keep the boot from waiting. GOTRACEBACK keeps a panic from exiting with the terminal code 2.
func installUnit(launcher ...string) string {
	return `[Unit]
Description=nodekiln install
ConditionPathExists=!/opt/nodekiln/image.json
Wants=network-online.target
After=network-online.target cloud-init.service cloud-init-network.service
StartLimitIntervalSec=0
[Service]
Type=exec
ExecStart=` + strings.Join(append(launcher, agentPath, "install"), " ") + `
StandardOutput=journal
StandardError=journal+console
Restart=on-failure
RestartSec=5
RestartPreventExitStatus=2
Environment=GOTRACEBACK=crash
LimitCORE=0
[Install]
WantedBy=multi-user.target
`
}

// fetchAgent puts the agent at its first argument and becomes it. It holds no comment, as every
// byte counts against the cloud's limit, and nothing newer than Ubuntu 20.04's Python 3.8.
//
//go:embed fetch-agent.py
var fetchAgent string

// fetcher holds the URL, so that systemd never expands it. Go and Python quote printable ASCII alike.
func (s *Stock) fetcher() string {
	return fmt.Sprintf("URL = %q\nSHA256 = %q\n%s", s.requestURL(), s.AgentSHA256, fetchAgent)
}

// requestURL escapes only what cannot stand in an HTTP request, since a signed URL must not change.
func (s *Stock) requestURL() string {
	var url strings.Builder
	for _, c := range []byte(s.AgentURL) {
		if c > ' ' && c <= '~' {
			url.WriteByte(c)
		} else {
			fmt.Fprintf(&url, "%%%02X", c)
		}
	}
	return url.String()
}

// packedPlan returns the plan as gzip in base64, which is smaller and needs no escapes.
func (s *Stock) packedPlan() (string, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(s.Plan)
	if err = errors.Join(err, w.Close()); err != nil {
		return "", fmt.Errorf("compressing the plan: %w", err)
	}
	return base64.StdEncoding.EncodeToString(packed.Bytes()), nil
}
