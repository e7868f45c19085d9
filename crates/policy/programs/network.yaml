# Programs that move data between machines.
curl:
  flags: >-
    -o|--output= -O|--remote-name -X|--request= -H|--header= -T|--upload-file= -F|--form= --url=
    -d|--data|--data-binary|--data-ascii|--data-urlencode|--json= --data-raw= -u|--user= -A|--user-agent=
    -b|--cookie= -c|--cookie-jar= -D|--dump-header= -e|--referer= -w|--write-out= -x|--proxy= -K|--config=
    -m|--max-time= --connect-timeout= --retry= --retry-delay= --retry-max-time= -r|--range= -C|--continue-at=
    -E|--cert= --key= --cacert= --resolve= --proto= --output-dir= --unix-socket= --max-redirs= --limit-rate= -z=
    -k|--insecure -L|--location
  connects: args --url
  reads: -d#at -F#at -T
  writes: -c -D
  cases:
    - { value: { -X: delete }, cases: &unless-local [{ value: { args: "*localhost*|*127.0.0.1*|*0.0.0.0*|:*" } }, { hazard: remote-delete }] }
    - { value: { args: "*/_delete_by_query*" }, cases: *unless-local }
    - { value: { -X: post|put, args: "*/delete|*/destroy|*/terminate|*/purge" }, cases: *unless-local }
    - { folder: --output-dir, writes: -o, cases: [{ flag: -O, writes: "args#name" }] }
wget:
  flags: >-
    -O|--output-document= -P|--directory-prefix= -o|--output-file= --post-file= --body-file= --post-data=
    --header= --method= -T|--timeout= -t|--tries= -U|--user-agent= -i= -e= -l= -A= -R= -w=
  connects: args
  reads: --post-file --body-file
  writes: -o
  cases:
    - { value: { --method: delete }, cases: *unless-local }
    - { flag: --spider }
    - { flag: -O, writes: -O }
    - { folder: -P, writes: "args#name" }
http https xh httpie:
  flags: -o|--output= -a|--auth=
  reads: 2..#at
  writes: -o
  cases:
    - { sub: DELETE, connects: 1, cases: *unless-local }
    - { sub: GET|POST|PUT|PATCH|HEAD, connects: 1 }
    - { connects: 1 }
aria2c axel fetch lynx w3m links: { flags: -o|--output= -d|--dir=, connects: args, writes: -o -d }
nc ncat netcat telnet:
  flags: -e|--exec|-c|--sh-exec= -p= -w= -q= -s= -x=
  connects: 1|=
  cases: [{ flag: -e, hazard: reverse-shell }]
socat:
  style: words
  cases:
    - { value: { args: "exec:*|system:*|shell*", 1..: "tcp*|udp*|openssl*|ssl*" }, hazard: reverse-shell }
    - { value: { args: "*:localhost:*|*:127.0.0.1:*|unix*" }, connects: =localhost }
    - { connects: =… }
ping ping6 traceroute mtr whois: { flags: -c= -W= -w= -i=, connects: last }
dig nslookup host: { connects: 1 }
ssh autossh mosh:
  style: ordered
  flags: -p= -i= -o= -l= -L= -R= -D= -J= -F= -b= -c= -E= -W= -S= -O= -M=?
  connects: 1
  remote: true
  shell: 2..|stdin
scp sftp:
  flags: -P= -i= -o= -F= -J= -l= -c= -b=
  remote_paths: true
  reads: ..last
  writes: last
rsync:
  flags: >-
    -e|--rsh= --exclude= --include= --exclude-from= --files-from= -f|--filter= --chmod= --chown=
    --link-dest= --port= --bwlimit= -n|--dry-run
  remote_paths: true
  reads: ..last
  cases:
    - { flag: -n|--list-only }
    - { flag: --delete*|--del, deletes: last }
    - { flag: --remove-source-files, deletes: ..last, writes: last }
    - { writes: last }
rclone:
  flags: -n|--dry-run
  remote_paths: true
  network: true
  cases:
    - { flag: -n }
    - { sub: delete|deletefile|purge|rmdir*|cleanup, deletes: 1 }
    - { sub: sync, reads: 1, deletes: 2 }
    - { sub: move*, reads: 1, deletes: 1, writes: 2 }
    - { sub: copy*|cat|rcat, reads: 1, writes: 2 }
ftp lftp tftp: { flags: -e= -c= -u=, connects: 1, opaque: true }
mail mailx sendmail mutt msmtp swaks: { flags: -s= -a|-A|--attach=, connects: last, reads: -a }
pastebinit wgetpaste haste gist: { network: true, opaque: true, reads: args }
croc wormhole ffsend: { network: true, opaque: true, reads: 2.. }
