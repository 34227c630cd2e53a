package fakecloud

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Instance is an EC2 instance. As a Handler it is its metadata service, which takes IMDSv2 alone.
type Instance struct {
	ID, Account, Zone, Type, Image, State, Address string
	// Role is empty if it has no instance profile.
	Role string
	// Hostname is what the VPC's DHCP options make of its name.
	Hostname string
	// Group is its Auto Scaling group, if it has one.
	Group string
	IPv6  string
	// MAC is that of its NIC. MoreAddresses are that NIC's, beside Address.
	MAC           string
	MoreAddresses []string
	UserData      string
	Launched      time.Time
	// KeysLast is how long AWS takes the keys that it hands out. It defaults to six hours.
	KeysLast time.Duration
	// Denied lists permissions that its role lacks.
	Denied []string

	sessions sync.Map
}

// Region is that of its zone.
func (i *Instance) Region() string { return i.Zone[:len(i.Zone)-1] }

// Name is its private DNS name.
func (i *Instance) Name() string {
	return "ip-" + strings.ReplaceAll(i.Address, ".", "-") + "." + i.Region() + ".compute.internal"
}

// Keys returns new ones of its role.
func (i *Instance) Keys() (id, secret, session string) {
	return "ASIA" + strings.TrimPrefix(i.ID, "i-"), "secret-of-" + i.ID, i.sessionPrefix() + i.keysEnd()
}

func (i *Instance) sessionPrefix() string { return "session/of+" + i.ID + "==" }

func (i *Instance) keysEnd() string {
	return time.Now().Add(cmp.Or(i.KeysLast, 6*time.Hour)).UTC().Format(time.RFC3339)
}

var apiVersion = regexp.MustCompile(`^/(latest|\d{4}-\d\d-\d\d)/`)

// metadata returns what it has under a version of the API, or the listing of a folder there. An empty text is not found.
func (i *Instance) metadata(path string) string {
	mac := cmp.Or(i.MAC, "02:00:00:00:00:0a")
	nic := "meta-data/network/interfaces/macs/" + mac
	all := map[string]string{
		"user-data": i.UserData, "meta-data/local-ipv4": i.Address, "meta-data/mac": mac, "meta-data/instance-id": i.ID,
		"meta-data/instance-type": i.Type, "meta-data/services/domain": "amazonaws.com", "meta-data/local-hostname": i.Hostname,
		"meta-data/placement/availability-zone": i.Zone, "meta-data/block-device-mapping/root": "/dev/xvda",
		nic + "/ipv6s": i.IPv6, nic + "/device-number": "0", nic + "/subnet-ipv4-cidr-block": i.Address + "/24",
		nic + "/local-ipv4s": strings.Join(append([]string{i.Address}, i.MoreAddresses...), "\n"),
	}
	if i.Zone != "" {
		all["dynamic/instance-identity/document"] = fmt.Sprintf(
			`{"accountId": %q, "instanceId": %q, "instanceType": %q, "region": %q, "availabilityZone": %q, "privateIp": %q}`,
			i.Account, i.ID, i.Type, i.Region(), i.Zone, i.Address)
	}
	path = apiVersion.ReplaceAllString(path, "")
	var listing []string
	for key, value := range all {
		if rest, isBelow := strings.CutPrefix(key, strings.TrimSuffix(path, "/")+"/"); isBelow && value != "" {
			listing = append(listing, strings.SplitAfter(rest, "/")[0])
		}
	}
	slices.Sort(listing)
	return cmp.Or(all[path], strings.Join(slices.Compact(listing), "\n"))
}

// ExpireSessions ends every token of its metadata service.
func (i *Instance) ExpireSessions() { i.sessions.Clear() }

func (i *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const roles = "/latest/meta-data/iam/security-credentials/"
	_, hasSession := i.sessions.Load(r.Header.Get("X-Aws-Ec2-Metadata-Token"))
	seconds, _ := strconv.Atoi(r.Header.Get("X-Aws-Ec2-Metadata-Token-Ttl-Seconds")) // it is checked below
	id, secret, session := i.Keys()
	switch path := r.URL.Path; {
	case r.Header.Get("X-Forwarded-For") != "":
		w.WriteHeader(http.StatusForbidden)
	case path == "/latest/api/token" && (r.Method != http.MethodPut || seconds < 1 || seconds > 21600):
		w.WriteHeader(http.StatusBadRequest)
	case path == "/latest/api/token":
		token := checksum(fmt.Append(nil, time.Now()))
		i.sessions.Store(token, true)
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", fmt.Sprint(seconds))
		fmt.Fprint(w, token)
	case !hasSession:
		w.WriteHeader(http.StatusUnauthorized)
	case path == "/latest/meta-data/local-hostname":
		fmt.Fprint(w, i.Hostname)
	case i.metadata(path) != "":
		fmt.Fprint(w, i.metadata(path))
	case path == roles && i.Role != "":
		fmt.Fprint(w, i.Role)
	case path == roles+i.Role && i.Role != "":
		fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q, "Token": %q, "Expiration": %q}`,
			id, secret, session, strings.TrimPrefix(session, i.sessionPrefix()))
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func (c *call) describeInstances() (string, *refusal) {
	var items []string
	ids := c.list("InstanceId", "")
	for _, i := range c.Instances {
		ok, r := c.matches(map[string]string{"instance-state-name": i.State}, nil)
		if r != nil {
			return "", r
		} else if !ok || cmp.Or(i.Account, Account) != c.account || !c.cloud.listed(i.Launched) ||
			ids != nil && !slices.Contains(ids, i.ID) {
			continue
		}
		item := leaves("instanceId", i.ID, "imageId", i.Image, "privateIpAddress", i.Address) +
			wrap("instanceState", leaves("name", i.State))
		// EC2 lists a new instance before it has given it a name.
		if time.Since(i.Launched) < 2*c.cloud.Lag {
			item += leaves("privateDnsName", "")
		} else if i.Zone != "" {
			item += leaves("privateDnsName", i.Name())
		}
		if i.Role != "" {
			item += wrap("iamInstanceProfile", leaves("arn", "arn:aws:iam::"+i.Account+":instance-profile/"+i.Role))
		}
		if i.Group != "" {
			item += tagSet(map[string]string{"aws:autoscaling:groupName": i.Group})
		}
		items = append(items, wrap("instancesSet", wrap("item", item)))
	}
	if len(items) < len(ids) {
		return "", bad("InvalidInstanceID.NotFound", "no instance %s", ids)
	}
	return c.set("reservationSet", items), nil
}

// networks holds, for each type, the addresses of one NIC and the NICs of each card.
var networks = map[string]struct {
	addresses int
	cards     []int
}{"t3.medium": {6, []int{3}}, "m5.large": {10, []int{3}}, "p4d.24xlarge": {50, []int{15, 15, 15, 15}}}

func (c *call) describeInstanceTypes() (string, *refusal) {
	var items []string
	for _, name := range c.list("InstanceType", "") {
		network, known := networks[name]
		if !known {
			return "", bad("InvalidInstanceType", "The following supplied instance types do not exist: [%s]", name)
		}
		cards, total := "", 0
		for index, nics := range network.cards {
			cards += wrap("item", leaves("networkCardIndex", fmt.Sprint(index), "maximumNetworkInterfaces", fmt.Sprint(nics)))
			total += nics
		}
		items = append(items, leaves("instanceType", name)+wrap("networkInfo", wrap("networkCards", cards), leaves(
			"defaultNetworkCardIndex", "0", "maximumNetworkInterfaces", fmt.Sprint(total),
			"ipv4AddressesPerInterface", fmt.Sprint(network.addresses))))
	}
	return c.set("instanceTypeSet", items), nil
}
