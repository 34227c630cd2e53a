# Copy this to .github/workflows/. A pull request checks the lock, builds and boots; main also publishes.
# It expects an image.yaml with `platforms: [aws]`, its image.lock, and two repository variables:
# AWS_REGION, and AWS_ROLE, which GitHub's identity may assume.
name: node image

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  NODEKILN_VERSION: 0.1.0

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install nodekiln
        working-directory: ${{ runner.temp }}
        run: |
          release=https://github.com/nodekiln/nodekiln/releases/download/v$NODEKILN_VERSION
          curl -fsSL -O "$release/nodekiln_${NODEKILN_VERSION}_amd64.deb" -O "$release/SHA256SUMS"
          sha256sum --check --ignore-missing SHA256SUMS
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends ./nodekiln_*.deb

      - name: Allow user namespaces and KVM
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          if [ -e /dev/kvm ]; then sudo chmod 666 /dev/kvm; fi

      - uses: actions/cache@v4
        with:
          path: ~/.cache/nodekiln/blobs
          key: nodekiln-${{ hashFiles('image.lock') }}
          restore-keys: nodekiln-

      - run: nodekiln lock image.yaml --check
      - run: nodekiln build image.yaml --out out
      - run: nodekiln boot out/aws-amd64

      - if: github.event_name == 'push'
        uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - if: github.event_name == 'push'
        run: nodekiln publish aws out/aws-amd64 --parent latest -o json > ami.json
      - if: github.event_name == 'push'
        uses: actions/upload-artifact@v4
        with:
          name: ami
          path: |
            ami.json
            out/aws-amd64/*.json
