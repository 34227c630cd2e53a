package fakecloud

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// ScaleSet is an Azure scale set in the group Group.
type ScaleSet struct {
	Name, Image string
	Flexible    bool
}

// Machine is an Azure VM. As a Handler it is its metadata service.
type Machine struct {
	// ID is in the case that its owner typed. Flexible is the id of its scale set, if that is of this kind.
	ID, VMID, Flexible string
	ComputerName       string
	Zone, Size         string
	Address            string
	// Image is the id that it was asked for with, and Exact the version that it got.
	Image, Exact string
	Signer       *Signer
}

// Subscription is read from its id.
func (m *Machine) Subscription() string { return strings.Split(m.ID, "/")[2] }

func (m *Machine) uniform() bool { return strings.Contains(m.ID, "/virtualMachineScaleSets/") }

func (m *Machine) encode() string {
	return fmt.Sprintf(`{"id": %q, "name": %q, "properties": {"vmId": %q, "osProfile": {"computerName": %[2]q},
		"virtualMachineScaleSet": {"id": %[4]q},
		"storageProfile": {"imageReference": {"id": %q, "exactVersion": %q}},
		"networkProfile": {"networkInterfaces": [{"id": "%[1]s/networkInterfaces/nic"}]}}}`,
		m.ID, m.ComputerName, m.VMID, m.Flexible, m.Image, m.Exact)
}

var nonceForm = regexp.MustCompile(`^[0-9a-f]{1,32}$`)

func (m *Machine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch query := r.URL.Query(); {
	case r.Header.Get("Metadata") != "true" || r.Header.Get("X-Forwarded-For") != "" || query.Get("api-version") == "":
		w.WriteHeader(http.StatusBadRequest)
	case r.URL.Path == "/metadata/instance/compute":
		fmt.Fprintf(w, `{"resourceId": %q, "vmId": %q, "location": "WestEurope", "zone": %q, "platformFaultDomain": "0", "vmSize": %q,
			"azEnvironment": "AzurePublicCloud", "osProfile": {"computerName": %q}}`, m.ID, m.VMID, m.Zone, m.Size, m.ComputerName)
	case r.URL.Path == "/metadata/attested/document" && nonceForm.MatchString(query.Get("nonce")):
		fmt.Fprintf(w, `{"encoding": "pkcs7", "signature": %q}`, base64Of(m.Attest(query.Get("nonce"), time.Now())))
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// Attest returns its attested document.
func (m *Machine) Attest(nonce string, at time.Time) []byte {
	const layout = "01/02/06 15:04:05 -0000"
	return m.Signer.sign(fmt.Appendf(nil,
		`{"nonce": %q, "subscriptionId": %q, "vmId": %q, "timeStamp": {"createdOn": %q, "expiresOn": %q}}`,
		nonce, m.Subscription(), m.VMID, at.UTC().Format(layout), at.UTC().Add(6*time.Hour).Format(layout)))
}

func (c *request) withMachine(id string, answer func(*Machine) string) *refusal {
	i := slices.IndexFunc(c.Machines, func(m *Machine) bool { return strings.EqualFold(m.ID, id) })
	if i < 0 {
		return notFound("ResourceNotFound", id)
	}
	return c.answer(http.StatusOK, answer(c.Machines[i]))
}

func (c *request) machine() *refusal { return c.withMachine(c.URL.Path, (*Machine).encode) }

func (c *request) nic() *refusal {
	return c.withMachine(strings.TrimSuffix(c.URL.Path, "/networkInterfaces/nic"), func(m *Machine) string {
		return fmt.Sprintf(`{"properties": {"ipConfigurations": [{"properties": {"privateIPAddress": %q}}]}}`, m.Address)
	})
}

func (c *request) machinesWhere(match func(*Machine) bool) *refusal {
	var items []string
	for _, m := range c.Machines {
		if match(m) {
			items = append(items, m.encode())
		}
	}
	return c.list(items)
}

// listMachines leaves out those of uniform scale sets, as ARM does.
func (c *request) listMachines() *refusal {
	return c.machinesWhere(func(m *Machine) bool { return m.Subscription() == c.parts[1] && !m.uniform() })
}

func (c *request) listSetMachines() *refusal {
	if slices.ContainsFunc(c.ScaleSets, func(s *ScaleSet) bool { return s.Name == c.parts[1] && s.Flexible }) {
		return bad("OperationNotAllowed", "the set is flexible")
	}
	return c.machinesWhere(func(m *Machine) bool { return strings.HasPrefix(m.ID, c.URL.Path+"/") })
}

func (c *request) listScaleSets() *refusal {
	var items []string
	for _, s := range c.ScaleSets {
		if c.parts[1] == Subscription {
			items = append(items,
				fmt.Sprintf(`{"id": "/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Compute/virtualMachineScaleSets/%s",
					"name": %[3]q,
				"properties": {"orchestrationMode": %q, "virtualMachineProfile": {"storageProfile": {"imageReference": {"id": %q}}}}}`,
					Subscription, Group, s.Name, map[bool]string{true: "Flexible", false: "Uniform"}[s.Flexible], s.Image))
		}
	}
	return c.list(items)
}
