. checks/common.sh

expect 1.4.0 bin/latest 1.2.0 1.4.0 1.3.9
