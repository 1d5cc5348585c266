metadata: {category: shell}
checks:
  - name: plain versions only
    reward: 0.5
    files:
      bump.sh: |
        IFS=.
        set -- "$1" $2
        case $1 in
        major) echo "$(($2 + 1)).0.0" ;;
        minor) echo "$2.$(($3 + 1)).0" ;;
        patch) echo "$2.$3.$(($4 + 1))" ;;
        esac
