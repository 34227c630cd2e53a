package userdata

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const multipartSample = `Content-Type: multipart/mixed;
 boundary="//"
MIME-Version: 1.0

--//
Content-Type: text/cloud-config
Merge-Type: list(append)
Content-Transfer-Encoding: base64

I2Nsb3VkLWNvbmZpZwpy
dW5jbWQ6IFtkYXRlXQo=
--//
Content-Type: multipart/mixed; boundary=inner

--inner
Content-Type: text/x-shellscript-per-boot
Content-Disposition: attachment; filename="a.sh"
Content-Transfer-Encoding: quoted-printable

#!/bin/sh
echo =C3=A4
--inner--
--//--
`

type readPart struct {
	header textproto.MIMEHeader
	body   string
}

func readParts(t *testing.T, o Options) []readPart {
	t.Helper()
	text := render(t, o).Text
	if slices.Max(text) > '~' {
		t.Errorf("cloud-init would garble what is not ASCII in\n%s", text)
	}
	message, err := mail.ReadMessage(bytes.NewReader(text))
	if err != nil || message.Header.Get("MIME-Version") == "" {
		t.Fatalf("%v:\n%s", err, text)
	}
	_, params, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	r := multipart.NewReader(message.Body, params["boundary"])
	var parts []readPart
	for p, err := r.NextRawPart(); err == nil; p, err = r.NextRawPart() {
		var content io.Reader = p
		if p.Header.Get("Content-Transfer-Encoding") == "base64" {
			content = base64.NewDecoder(base64.StdEncoding, p)
		}
		body, err := io.ReadAll(content)
		if err != nil {
			t.Fatal(err)
		}
		parts = append(parts, readPart{p.Header, string(body)})
	}
	return parts
}

func readCloudConfig(t *testing.T, text string) cloudConfig {
	t.Helper()
	var config cloudConfig
	if err := yaml.UnmarshalStrict([]byte(text), &config); err != nil || !strings.HasPrefix(text, "#cloud-config\n") {
		t.Fatalf("%v:\n%s", err, text)
	}
	return config
}

func gzipParts(t *testing.T, texts ...string) string {
	t.Helper()
	message := "Content-Type: multipart/mixed; boundary=b\n\n"
	for _, text := range texts {
		message += "--b\nContent-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n\n" +
			base64.StdEncoding.EncodeToString([]byte(zipped(t, text))) + "\n"
	}
	return message + "--b--\n"
}

func TestTheirFileKeepsItsKindAndOursJoinsItsLists(t *testing.T) {
	for text, kind := range map[string]string{
		"#cloud-config\nwrite_files: [{path: /etc/nodekiln/mine}]\n": "text/cloud-config",
		"#cloud-config\n":                                  "text/cloud-config",
		"#cloud-config-archive\n- a\n":                     "text/cloud-config-archive",
		"#!/bin/sh\necho \u00e4 MIME-Version: 1\n":         "text/x-shellscript",
		"#cloud-boothook\n#!/bin/sh\n":                     "text/cloud-boothook",
		"## template: jinja\n#cloud-config\n{% if a %}:\n": "text/jinja2",
		"#include\nhttps://files.example/a\n":              "text/x-include-url",
	} {
		parts := readParts(t, Options{Merge: save(t, text)})
		if len(parts) != 2 || parts[0].body != text || parts[0].header.Get("Content-Type") != kind ||
			parts[1].body != string(render(t, Options{}).Text) ||
			parts[1].header.Get("Merge-Type") != "dict(no_replace,recurse_list)+list(prepend)" {
			t.Errorf("%q: %q", text, parts)
		}
	}
}

func TestTheirPartsKeepTheirHeaders(t *testing.T) {
	parts := readParts(t, Options{Merge: save(t, multipartSample)})
	if len(parts) != 3 || parts[0].body != "#cloud-config\nruncmd: [date]\n" || parts[0].header.Get("Merge-Type") != "list(append)" ||
		parts[1].body != "#!/bin/sh\necho \u00e4\n" || !strings.Contains(parts[1].header.Get("Content-Disposition"), "a.sh") {
		t.Errorf("%q", parts)
	}
	parts = readParts(t, Options{Merge: save(t, gzipParts(t, "#!/bin/sh\n"))})
	if parts[0].body != zipped(t, "#!/bin/sh\n") {
		t.Errorf("%q", parts)
	}
}

func TestWhatCloudInitWouldLoseIsRefused(t *testing.T) {
	nested := "\n#!/bin/sh\n"
	for i := range 9 {
		nested = fmt.Sprintf("Content-Type: multipart/mixed; boundary=%d\n\n--%[1]d\n%s\n--%[1]d--\n", i, nested)
	}
	half := strings.Repeat("a", 600_000)
	for text, want := range map[string]string{
		"runcmd: [date]\n":                                                   "start it with #cloud-config",
		`{"ignition": {"version": "3.4.0"}}`:                                 "--format ignition",
		"variant: flatcar\n":                                                 "--format ignition",
		"#cloud-config\na: [\n":                                              "not valid YAML",
		"#cloud-config\n- a\n":                                               "no mapping",
		"#cloud-config\na: 1\n---\nb: 2\n":                                   "second YAML document",
		"#cloud-config\nwrite_files:\n":                                      "`write_files` is not a list",
		"#cloud-config\nruncmd: date\n":                                      "`runcmd` is not a list",
		"#cloud-config\nssh_authorized_keys: a\n":                            "`ssh_authorized_keys` is not a list",
		"#cloud-config\nwrite_files: [{path: etc//nodekiln/node.yaml}]\n":    "writes etc//nodekiln/node.yaml",
		gzipParts(t, "#!/bin/sh\n", "#cloud-config\nruncmd:\n"):              "part 2: `runcmd`",
		gzipParts(t, half, half):                                             "over 1 MiB",
		strings.TrimSuffix(multipartSample, "--//--\n"):                      `lacks the line "--//--"`,
		"Content-Type: multipart/mixed; boundary=B\n--B\n\n#!/bin/sh\n--B--": "lacks the empty line",
		"Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/plain\n#!/bin/sh\n\n--B--": "lacks the empty line",
		"Content-Type: multipart/mixed; boundary=B\n\n--B\n## template: jinja\n\n--B--":                  "lacks the empty line",
		nested: "nested over",
	} {
		refused(t, Options{Merge: save(t, text), Stock: newStock(CloudInit), KeyFiles: []string{save(t, ed25519Key)}}, want)
	}
}

func TestKeysForAMissingDefaultUserGetAWarning(t *testing.T) {
	for users, want := range map[string]int{"[{name: ops}]": 1, "[default, {name: ops}]": 0} {
		got := render(t, Options{Merge: save(t, "#cloud-config\nusers: "+users), KeyFiles: []string{save(t, ed25519Key)}}).Warnings
		if len(got) != want {
			t.Errorf("%s: %q", users, got)
		}
	}
}

func TestStockCloudInitOnlyWritesFilesAndQueuesTheUnit(t *testing.T) {
	s := newStock(CloudInit)
	config := readCloudConfig(t, string(render(t, Options{Stock: s}).Text))
	if got := fmt.Sprint(config.Commands); got != "[[systemctl enable --now --no-block nodekiln-install.service]]" {
		t.Error(got)
	}
	plan, script, unit := config.WriteFiles[1], config.WriteFiles[2], config.WriteFiles[3]
	packed, _ := base64.StdEncoding.DecodeString(plan.Content)
	if plan.Path != "/etc/nodekiln/stock.json" || plan.Permissions != "0600" || plan.Encoding != "gz+b64" ||
		unzipped(t, packed) != string(s.Plan) {
		t.Errorf("%+v", plan)
	}
	if !strings.HasPrefix(script.Content, `URL = "https://files.example/a%20b?c=%2F&d=$HOME'\"\\"`+"\nSHA256 = \""+s.AgentSHA256+"\"\n") {
		t.Error(script.Content)
	}
	if !strings.Contains(unit.Content, "Type=exec\nExecStart=/usr/bin/python3 -I "+script.Path+
		" /opt/nodekiln/bootstrap-agent install\n") || strings.ContainsAny(unit.Content, "%$") {
		t.Error(unit.Content)
	}
	s.AgentURL = "https://me:secret@files.example/a"
	refused(t, Options{Stock: s}, "user name")
}
