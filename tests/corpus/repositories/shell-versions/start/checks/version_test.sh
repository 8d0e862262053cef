. checks/common.sh

expect eq version_cmp v1.2.3 1.2.3
expect lt version_cmp 1.2.3 1.3.0
expect gt version_cmp 2.0.0 1.9.9
expect 3 version_major v3.1.4
