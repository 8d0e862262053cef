. checks/common.sh

expect gt version_cmp 1.10.0 1.9.0
expect lt version_cmp 0.2.0 v0.11.3
expect 1.12.1 bin/latest 1.8.0 1.12.1 1.9.4
