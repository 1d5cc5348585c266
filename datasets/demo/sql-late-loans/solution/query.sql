SELECT members.name, COUNT(loans.id) AS late
FROM members
LEFT JOIN loans
  ON loans.member_id = members.id AND COALESCE(loans.returned, '2024-07-01') > loans.due
GROUP BY members.id
ORDER BY late DESC, members.name;
